package demo

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"text/tabwriter"
	"unicode"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
)

var topicWithOp = regexp.MustCompile(`^(.+)(_[IUD])$`)

// board draws the live counts. A table's three topics share a line, so that all fits on one screen.
func board(stats *routerv1.GetStatsResponse, committed int) string {
	rows := [][]string{{"ROUTE", "SINK", "DESTINATION", "ROWS", ""}}
	var total uint64
	var parts map[string]uint64
	for _, o := range stats.Outputs {
		name, op := o.Destination, ""
		if match := topicWithOp.FindStringSubmatch(name); match != nil {
			name, op = match[1]+"_*", match[2]
		}
		if last := rows[len(rows)-1]; last[0] != o.Route || last[2] != name {
			rows, total, parts = append(rows, []string{o.Route, o.Sink, name, "", ""}), 0, map[string]uint64{}
		}
		row := rows[len(rows)-1]
		total, parts[op] = total+o.Count, o.Count
		row[3] = fmt.Sprint(total)
		if op != "" {
			row[4] = fmt.Sprintf("_I %-6d _U %-6d _D %d", parts["_I"], parts["_U"], parts["_D"])
		}
	}
	for _, u := range stats.Unrouted {
		rows = append(rows, []string{"(none)", "", u.Table, fmt.Sprint(u.Count), "no route took them"})
	}
	for _, dead := range stats.DeadLetters {
		rows = append(rows, []string{cmp.Or(dead.Route, "(none)"), "kafka", "shunt.demo.dead", fmt.Sprint(dead.Count), dead.Reason})
	}
	return table(rows) + fmt.Sprintf("\nRead %s; every sink holds all below offset %d.\n", plural(int(stats.Records), "message"), committed)
}

// table indents and aligns rows.
func table(rows [][]string) string {
	var aligned, text strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for _, cell := range row {
			fmt.Fprint(w, "\t", printable(cell))
		}
		fmt.Fprintln(w)
	}
	_ = w.Flush() // A strings.Builder takes everything.
	for line := range strings.Lines(aligned.String()) {
		text.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	return text.String()
}

// printable keeps a message's text from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
