package jsonscan

import (
	"encoding/binary"
	"math/bits"
	"unicode/utf8"

	vectorised "github.com/segmentio/asm/utf8"
)

// Each scan function takes the offset at which its token starts, and returns
// the offset just past it, or that of the offending byte with a fault.

// Words are loaded from b[i:i+8:i+8]. With the capacity fixed, the compiler drops
// the pointer masking that would otherwise delay every load.

// Multiplying a byte by ones repeats it in each lane of a word.
const (
	lowBits  = 0x0101010101010101
	highBits = 0x80 * lowBits
)

// scanValue checks one value that lies inside depth open containers. If it
// is an object, ix may be given to note its members.
//
// This is the router's hottest code. It is one state machine because Go spills
// every register around a call, and the common tokens are handled without one.
func scanValue(b []byte, i, depth int, ix *Index) (int, errorCode) {
	var (
		outer  [MaxDepth]byte // the closers of the containers around the current one
		open   int
		closer byte // of the current container; 0 outside any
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
		outer[open], closer = closer, c+2 // in ASCII, each closer is two past its opener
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

// scanNameRest continues from inside a member's name to just past its colon.
func scanNameRest(b []byte, i int) (nameEnd, next int, code errorCode) {
	if nameEnd, code = scanStringRest(b, i); code != noError {
		return 0, nameEnd, code
	}
	if i = spaceEnd(b, nameEnd); byteAt(b, i) != ':' {
		return 0, i, badColon
	}
	return nameEnd, i + 1, noError
}

// scanStringRest continues from inside a string to just past its closing quote.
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

func validUTF8Length(text []byte) (n int) {
	for {
		r, size := utf8.DecodeRune(text[n:])
		if r == utf8.RuneError && size <= 1 {
			return n
		}
		n += size
	}
}

// specialBytes sets the high bit of each lane that holds a quote, a backslash, a control or a non-ASCII byte.
// Flipping bit 1 puts the quote next to the control bytes, so that one
// subtraction finds both. A borrow only spoils lanes above one of the first three.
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

// plainEnd skips, a word at a time, string bytes that need no attention. It
// stops at a quote, a backslash, a control or non-ASCII byte, or within the
// last seven bytes of b.
func plainEnd(b []byte, i int) int {
	for ; i+8 <= len(b); i += 8 {
		if m := specialBytes(binary.LittleEndian.Uint64(b[i : i+8 : i+8])); m != 0 {
			return i + bits.TrailingZeros64(m)>>3
		}
	}
	return i
}

// digitsEnd is plainEnd for digits.
func digitsEnd(b []byte, i int) int {
	for ; i+8 <= len(b); i += 8 {
		w := binary.LittleEndian.Uint64(b[i : i+8 : i+8])
		if m := ((w - '0'*lowBits) | (w + (0x7F-'9')*lowBits)) & highBits; m != 0 {
			return i + bits.TrailingZeros64(m)>>3
		}
	}
	return i
}

// byteAt reads 0, which is valid nowhere in JSON, past the end of b.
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

func spaceEnd(b []byte, i int) int {
	for i < len(b) && isSpace(b[i]) {
		i++
	}
	return i
}
