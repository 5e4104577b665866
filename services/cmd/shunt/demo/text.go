package demo

import (
	"fmt"
	"strings"
	"text/tabwriter"
	"unicode"
)

// formatTable indents and aligns rows.
func formatTable(rows [][]string) string {
	var aligned, text strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for _, cell := range row {
			fmt.Fprint(w, "\t", printable(cell))
		}
		fmt.Fprintln(w)
	}
	_ = w.Flush() // Writing to a strings.Builder cannot fail.
	for line := range strings.Lines(aligned.String()) {
		text.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	return text.String()
}

// printable replaces control characters with spaces, so that a message's text cannot send commands to the
// terminal.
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
