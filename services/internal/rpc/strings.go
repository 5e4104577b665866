package rpc

import (
	"strings"
)

// Bytes converts an optional string. It returns nil for an absent string, and an empty slice that
// is not nil for an empty string.
func Bytes(text *string) []byte {
	if text == nil {
		return nil
	}
	return []byte(*text)
}

// Text replaces invalid UTF-8, so that bytes from outside can be put in a protobuf string field.
func Text(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
