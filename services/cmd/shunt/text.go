package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// printable quotes text that has control characters. Text from a record then stays on one line, and cannot
// send commands to the terminal.
func printable(text string) string {
	if strings.ContainsFunc(text, unicode.IsControl) {
		return strconv.Quote(text)
	}
	return text
}

// plural returns a count with its noun, such as "1 table" or "2 tables". The plural of the noun must end in s.
func plural[N int | uint32 | uint64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// formatSinks joins sink names with commas. An empty list and the name "*" both mean all sinks.
func formatSinks(sinks ...string) string {
	if len(sinks) == 0 || sinks[0] == "*" {
		return "all"
	}
	return strings.Join(sinks, ",")
}

// formatTime formats a time in the local zone, in a form that `shunt offsets seek --to` accepts.
func formatTime(t time.Time) string { return t.Local().Format(time.RFC3339) }
