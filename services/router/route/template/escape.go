package template

import (
	"fmt"
	"regexp"
	"unicode/utf16"
	"unicode/utf8"
)

// appendEscaped appends a value as the purpose requires. In a key, separator is the character
// that follows the value. It is 0 for a value that needs no escapes.
func appendEscaped(dst, value []byte, purpose Purpose, separator byte) []byte {
	switch {
	case purpose == Name:
		return appendName(dst, value)
	case purpose == LowerCaseName:
		return appendLowerCaseName(dst, value)
	case separator != 0:
		return appendKeyValue(dst, value, separator)
	default:
		return append(dst, value...)
	}
}

// nameEscape is the format of a character that Kafka refuses in a topic's name.
const nameEscape = "-u%04X"

var looksEscaped = regexp.MustCompile(`^-u[0-9A-F]{4}`)

// appendName appends a value in the characters that Kafka allows in a topic's name. If the value has
// text that looks like an escape, the hyphen of that text is escaped, so different values stay different.
func appendName(dst, value []byte) []byte {
	for len(value) > 0 {
		r, size := utf8.DecodeRune(value)
		plain := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '.' || r == '_'
		if plain || r == '-' && !looksEscaped.Match(value) {
			dst = append(dst, byte(r))
		} else {
			for _, unit := range utf16.AppendRune(nil, r) {
				dst = fmt.Appendf(dst, nameEscape, unit)
			}
		}
		value = value[size:]
	}
	return dst
}

// appendLowerCaseName is appendName in lower case. Values that differ only in case give the same name.
func appendLowerCaseName(dst, value []byte) []byte {
	start := len(dst)
	dst = appendName(dst, value)
	for i := start; i < len(dst); i++ {
		if 'A' <= dst[i] && dst[i] <= 'Z' {
			dst[i] += 'a' - 'A'
		}
	}
	return dst
}

const (
	keyEscape = '\\'
	// keySeparator joins the columns of {pk}. It is also the character that is escaped in a table's names.
	keySeparator = ':'
)

// appendKeyValue appends a value of a key with each separator in it escaped, so the end of the value is never ambiguous.
func appendKeyValue(dst, value []byte, separator byte) []byte {
	for _, c := range value {
		if c == separator || c == keyEscape {
			dst = append(dst, keyEscape)
		}
		dst = append(dst, c)
	}
	return dst
}
