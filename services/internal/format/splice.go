package format

import "unsafe"

// splitAround returns the bytes of text before token and after token. token must be a non-empty
// subslice of text. Callers use it to replace one value of a row and copy the rest unchanged.
func splitAround(text, token []byte) (before, after []byte) {
	// The pointers are used only to compute an offset, and the slicing below checks its bounds.
	start := uintptr(unsafe.Pointer(&token[0])) - uintptr(unsafe.Pointer(&text[0])) //nolint:gosec // See above.
	return text[:start], text[start:][len(token):]
}
