package jsonscan

import (
	"encoding/binary"
	"math/bits"
	"unicode/utf8"

	vectorised "github.com/segmentio/asm/utf8"
)

// Each scan function takes the offset at which its token starts. It returns the offset just after
// the token, or an error code and the offset of the invalid byte.

// Several functions test eight bytes at once, as one uint64 "word". They load it from b[i:i+8:i+8].
// With the capacity fixed, the compiler omits the pointer masking that would delay every load.

// The lowest and the highest bit of each byte of a word. c*lowBits is a word of eight bytes c.
const (
	lowBits  = 0x0101010101010101
	highBits = 0x80 * lowBits
)

// scanValue validates one value. depth is the number of containers that are open around the value.
// If the value is an object and ix is not nil, scanValue records the object's members in ix.
//
// This is the router's hottest code. It is a single state machine with gotos, because Go saves all
// registers to memory around a call. The common tokens are handled without any call.
func scanValue(b []byte, i, depth int, ix *Index) (int, errorCode) {
	var (
		outer  [MaxDepth]byte // the closing brackets of the enclosing containers
		open   int
		closer byte // the closing bracket of the current container, or 0 if none is open
		code   errorCode

		nameStart, nameEnd int
	)
value:
	switch c := byteAt(b, i); {
	case c == '"':
		if i = plainEnd(b, i+1); byteAt(b, i) == '"' {
			i++
		} else if i, code = scanStringRest(b, i); code != noError {
			return i, code
		}
	case c-'1' < 9:
		if j := digitsEnd(b, i+1); byteAt(b, j) == ',' {
			i = j
		} else if i, code = scanNumber(b, i); code != noError {
			return i, code
		}
	case c == '{' || c == '[':
		if depth+open >= MaxDepth {
			return i, tooDeep
		}
		outer[open], closer = closer, c+2 // In ASCII, '{'+2 is '}' and '['+2 is ']'.
		open++
		if i = spaceEnd(b, i+1); byteAt(b, i) == closer {
			goto closing
		}
		goto item
	case c == 'n' && hasLiteral(b, i, "null"), c == 't' && hasLiteral(b, i, "true"):
		i += 4
	case c == 'f' && hasLiteral(b, i, "false"):
		i += 5
	case c == '0' || c == '-':
		if i, code = scanNumber(b, i); code != noError {
			return i, code
		}
	case isSpace(c):
		i++
		goto value
	default:
		return i, badValue
	}
after:
	if open == 0 {
		return i, noError
	}
	if byteAt(b, i) != ',' {
		if i = spaceEnd(b, i); byteAt(b, i) == closer {
			goto closing
		}
		if byteAt(b, i) != ',' {
			return i, badComma
		}
	}
	i++
item:
	if closer == ']' {
		goto value
	}
	if byteAt(b, i) != '"' {
		if i = spaceEnd(b, i); byteAt(b, i) != '"' {
			return i, badName
		}
	}
	nameStart = i
	if i = plainEnd(b, i+1); byteAt(b, i) == '"' && byteAt(b, i+1) == ':' {
		nameEnd, i = i+1, i+2
	} else if nameEnd, i, code = scanNameRest(b, i); code != noError {
		return i, code
	}
	if open == 1 && ix != nil {
		ix.addMember(nameStart, nameEnd)
	}
	goto value
closing:
	i++
	open--
	closer = outer[open]
	goto after
}

// scanNameRest continues from an offset inside a member's name. It returns the offsets just after
// the name's closing quote and just after the colon.
func scanNameRest(b []byte, i int) (nameEnd, next int, code errorCode) {
	if nameEnd, code = scanStringRest(b, i); code != noError {
		return 0, nameEnd, code
	}
	if i = spaceEnd(b, nameEnd); byteAt(b, i) != ':' {
		return 0, i, badColon
	}
	return nameEnd, i + 1, noError
}

// scanStringRest continues from an offset inside a string, and returns the offset just after the
// closing quote.
func scanStringRest(b []byte, i int) (int, errorCode) {
	for {
		switch c := byteAt(b, i); {
		case c == '"':
			return i + 1, noError
		case c >= utf8.RuneSelf:
			end := textEnd(b, i)
			if !vectorised.Valid(b[i:end]) {
				return i + validUTF8Length(b[i:end]), badUTF8
			}
			i = end
		case c == '\\':
			r, size := escapeAt(b, i)
			if r < 0 {
				return i, badEscape
			}
			i += size
		case c < ' ':
			return i, badControl
		default:
			i = plainEnd(b, i+1)
		}
	}
}

// textEnd finds the next quote, backslash or control byte, or the end of b.
func textEnd(b []byte, i int) int {
	for ; i+8 <= len(b); i += 8 {
		w := binary.LittleEndian.Uint64(b[i : i+8 : i+8])
		if m := specialBytes(w) &^ w; m != 0 {
			return i + bits.TrailingZeros64(m)>>3
		}
	}
	for i < len(b) && b[i] >= ' ' && b[i] != '"' && b[i] != '\\' {
		i++
	}
	return i
}

// validUTF8Length returns the length of the longest prefix of text that is valid UTF-8.
func validUTF8Length(text []byte) (n int) {
	for {
		r, size := utf8.DecodeRune(text[n:])
		if r == utf8.RuneError && size <= 1 {
			return n
		}
		n += size
	}
}

// specialBytes sets the high bit of each byte of w that is a quote, a backslash, a control
// character or not ASCII.
//
// Flipping bit 1 turns the quote (0x22) into 0x20, directly above the control characters, so one
// subtraction finds both. A borrow can give a wrong result only for the bytes after a quote, a
// backslash or a control character. That is harmless, because callers use only the first match.
func specialBytes(w uint64) uint64 {
	return (((w ^ 0x02*lowBits) - 0x21*lowBits) | ((w ^ '\\'*lowBits) - lowBits)) & highBits
}

func scanNumber(b []byte, i int) (int, errorCode) {
	if byteAt(b, i) == '-' {
		i++
	}
	var code errorCode
	if byteAt(b, i) == '0' {
		i++
	} else if i, code = scanDigits(b, i); code != noError {
		return i, code
	}
	if byteAt(b, i) == '.' {
		if i, code = scanDigits(b, i+1); code != noError {
			return i, code
		}
	}
	if byteAt(b, i)|0x20 != 'e' {
		return i, noError
	}
	if i++; byteAt(b, i) == '+' || byteAt(b, i) == '-' {
		i++
	}
	return scanDigits(b, i)
}

func scanDigits(b []byte, start int) (int, errorCode) {
	i := start
	for byteAt(b, i)-'0' < 10 {
		i++
	}
	if i == start {
		return i, badNumber
	}
	return i, noError
}

// plainEnd skips the bytes of a string that need no further check, one word at a time. It stops at
// a quote, a backslash, a control character or a non-ASCII byte. It also stops when fewer than
// eight bytes of b remain, so the caller must look at the byte at the returned offset.
func plainEnd(b []byte, i int) int {
	for ; i+8 <= len(b); i += 8 {
		if m := specialBytes(binary.LittleEndian.Uint64(b[i : i+8 : i+8])); m != 0 {
			return i + bits.TrailingZeros64(m)>>3
		}
	}
	return i
}

// digitsEnd skips digits, one word at a time. Like plainEnd, it also stops when fewer than eight
// bytes of b remain.
func digitsEnd(b []byte, i int) int {
	for ; i+8 <= len(b); i += 8 {
		w := binary.LittleEndian.Uint64(b[i : i+8 : i+8])
		if m := ((w - '0'*lowBits) | (w + (0x7F-'9')*lowBits)) & highBits; m != 0 {
			return i + bits.TrailingZeros64(m)>>3
		}
	}
	return i
}

// byteAt returns b[i], or 0 if i is outside b. A zero byte is valid nowhere in JSON, so callers
// need no separate check for the end of the text.
func byteAt(b []byte, i int) byte {
	if uint(i) < uint(len(b)) {
		return b[i]
	}
	return 0
}

func hasLiteral(b []byte, i int, word string) bool {
	return i+len(word) <= len(b) && string(b[i:i+len(word)]) == word
}

func isSpace(c byte) bool {
	return c <= ' ' && (c == ' ' || c == '\n' || c == '\t' || c == '\r')
}

// spaceEnd returns the first offset from i on that is not white space.
func spaceEnd(b []byte, i int) int {
	for i < len(b) && isSpace(b[i]) {
		i++
	}
	return i
}
