package route

import (
	"regexp"
	"strings"
)

var plainShellWord = regexp.MustCompile(`^[\w:./-]+$`)

// ShellQuote makes text one word of a shell command, for the commands that messages suggest.
func ShellQuote(text string) string {
	if plainShellWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
