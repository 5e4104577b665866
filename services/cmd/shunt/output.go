package main

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// printable keeps text that came from a record on one line, and from steering the terminal.
func printable(text string) string {
	if strings.ContainsFunc(text, unicode.IsControl) {
		return strconv.Quote(text)
	}
	return text
}

// plural counts things whose plural ends in s.
func plural[N int | uint32 | uint64](n N, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", n, thing)
}
