package format

import "unsafe"

// splitAround returns the bytes of text before and after token, which is a non-empty
// part of it. It serves to replace one value of a row and copy all else.
func splitAround(text, token []byte) (before, after []byte) {
	// Only the distance is taken, and the slicing below checks it.
	start := uintptr(unsafe.Pointer(&token[0])) - uintptr(unsafe.Pointer(&text[0])) //nolint:gosec // See above.
	return text[:start], text[start:][len(token):]
}
