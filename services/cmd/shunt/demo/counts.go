package demo

import (
	"cmp"
	"fmt"
	"regexp"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
)

// topicWithOp matches a topic name that ends in the suffix of an insert, update or delete.
var topicWithOp = regexp.MustCompile(`^(.+)(_[IUD])$`)

// formatCounts returns the table of counts that the live demo shows. The insert, update and delete topics of
// one database table share a line, so that all lines fit on one screen.
func formatCounts(stats *routerv1.GetStatsResponse, committed int) string {
	rows := [][]string{{"ROUTE", "SINK", "DESTINATION", "ROWS", ""}}
	var total uint64
	var countByOp map[string]uint64
	for _, o := range stats.Outputs {
		name, op := o.Destination, ""
		if match := topicWithOp.FindStringSubmatch(name); match != nil {
			name, op = match[1]+"_*", match[2]
		}
		if last := rows[len(rows)-1]; last[0] != o.Route || last[2] != name {
			rows, total, countByOp = append(rows, []string{o.Route, o.Sink, name, "", ""}), 0, map[string]uint64{}
		}
		row := rows[len(rows)-1]
		total, countByOp[op] = total+o.Count, o.Count
		row[3] = fmt.Sprint(total)
		if op != "" {
			row[4] = fmt.Sprintf("_I %-6d _U %-6d _D %d", countByOp["_I"], countByOp["_U"], countByOp["_D"])
		}
	}
	for _, u := range stats.Unrouted {
		rows = append(rows, []string{"(none)", "", u.Table, fmt.Sprint(u.Count), "no route took them"})
	}
	for _, dead := range stats.DeadLetters {
		rows = append(rows, []string{cmp.Or(dead.Route, "(none)"), "kafka", "shunt.demo.dead", fmt.Sprint(dead.Count), dead.Reason})
	}
	return formatTable(rows) + fmt.Sprintf("\nRead %s; every sink holds all below offset %d.\n", plural(int(stats.Records), "message"), committed)
}
