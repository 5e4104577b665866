package rpc

import (
	"strings"
)

// OptionalBytes converts an optional string. It returns nil for an absent string, and an empty slice that
// is not nil for an empty string.
func OptionalBytes(text *string) []byte {
	if text == nil {
		return nil
	}
	return []byte(*text)
}

// ValidUTF8 replaces invalid UTF-8, so that bytes from outside can be put in a protobuf string field.
func ValidUTF8(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
