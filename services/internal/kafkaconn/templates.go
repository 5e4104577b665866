package kafkaconn

import (
	"regexp"
	"strings"
)

var placeholder = regexp.MustCompile(`\{[^{}]*\}`)

// TopicPattern returns a pattern that matches every topic name that one of the templates can produce. A
// placeholder such as {table} matches any text.
func TopicPattern(templates ...string) *regexp.Regexp {
	patterns := make([]string, len(templates))
	for i, template := range templates {
		literals := placeholder.Split(strings.ToValidUTF8(template, "?"), -1)
		for j, literal := range literals {
			literals[j] = regexp.QuoteMeta(literal)
		}
		patterns[i] = strings.Join(literals, ".*")
	}
	return regexp.MustCompile("^(?:" + strings.Join(patterns, "|") + ")$")
}
