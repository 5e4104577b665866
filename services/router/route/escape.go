package route

import (
	"fmt"
	"regexp"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// topicEscape is how a character that Kafka refuses is written in a topic's name.
const topicEscape = "-u%04X"

var looksEscaped = regexp.MustCompile(`^-u[0-9A-F]{4}`)

// appendTopicText writes text in the characters that Kafka allows. Different
// texts stay different, as one that looks escaped already has its hyphen escaped.
func appendTopicText(dst, text []byte) []byte {
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		plain := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '.' || r == '_'
		if plain || r == '-' && !looksEscaped.Match(text) {
			dst = append(dst, byte(r))
		} else {
			for _, unit := range utf16.AppendRune(nil, r) {
				dst = fmt.Appendf(dst, topicEscape, unit)
			}
		}
		text = text[size:]
	}
	return dst
}

func topicName(name string) string { return string(appendTopicText(nil, []byte(name))) }

const (
	keyEscape    = '\\'
	keySeparator = ':'
)

// appendKeyText writes a value of a key so that the separator after it can be found again.
func appendKeyText(dst, text []byte, separator byte) []byte {
	for _, c := range text {
		if c == separator || c == keyEscape {
			dst = append(dst, keyEscape)
		}
		dst = append(dst, c)
	}
	return dst
}

func keyName(name string) string { return string(appendKeyText(nil, []byte(name), keySeparator)) }

func plainName(name string) string { return name }

// ShellQuote makes text one word of a command that we suggest.
func ShellQuote(text string) string {
	if shellWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

var shellWord = regexp.MustCompile(`^[\w:./-]+$`)

// clip bounds a name that came from a record, for a count or a dead letter.
func clip(name string) string {
	const most = 300
	if len(name) <= most {
		return name
	}
	return strings.ToValidUTF8(name[:most], "") + "..."
}
