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
	ones  = 0x0101010101010101
	highs = 0x80 * ones
)

// scanValue checks one value that lies inside depth open containers. If it
// is an object, ix may be given to note its members.
//
// This is the router's hottest code. It is one state machine because Go spills
// every register around a call, and the common tokens are handled without one.
func scanValue(b []byte, i, depth int, ix *Index) (int, fault) {
	var (
		outer  [MaxDepth]byte // the closers of the containers around the current one
		open   int
		closer byte // of the current container; 0 outside any
		f      fault

		nameStart, nameEnd int
	)
value:
	switch c := at(b, i); {
	case c == '"':
		if i = plainEnd(b, i+1); at(b, i) == '"' {
			i++
		} else if i, f = scanStringRest(b, i); f != sound {
			return i, f
		}
	case c-'1' < 9:
		if j := digitsEnd(b, i+1); at(b, j) == ',' {
			i = j
		} else if i, f = scanNumber(b, i); f != sound {
			return i, f
		}
	case c == '{' || c == '[':
		if depth+open >= MaxDepth {
			return i, tooDeep
		}
		outer[open], closer = closer, c+2 // in ASCII, each closer is two past its opener
		open++
		if i = spaceEnd(b, i+1); at(b, i) == closer {
			goto closing
		}
		goto item
	case c == 'n' && hasWord(b, i, "null"), c == 't' && hasWord(b, i, "true"):
		i += 4
	case c == 'f' && hasWord(b, i, "false"):
		i += 5
	case c == '0' || c == '-':
		if i, f = scanNumber(b, i); f != sound {
			return i, f
		}
	case isSpace(c):
		i++
		goto value
	default:
		return i, badValue
	}
after:
	if open == 0 {
		return i, sound
	}
	if at(b, i) != ',' {
		if i = spaceEnd(b, i); at(b, i) == closer {
			goto closing
		}
		if at(b, i) != ',' {
			return i, badComma
		}
	}
	i++
item:
	if closer == ']' {
		goto value
	}
	if at(b, i) != '"' {
		if i = spaceEnd(b, i); at(b, i) != '"' {
			return i, badName
		}
	}
	nameStart = i
	if i = plainEnd(b, i+1); at(b, i) == '"' && at(b, i+1) == ':' {
		nameEnd, i = i+1, i+2
	} else if nameEnd, i, f = scanNameRest(b, i); f != sound {
		return i, f
	}
	if open == 1 && ix != nil {
		ix.note(nameStart, nameEnd)
	}
	goto value
closing:
	i++
	open--
	closer = outer[open]
	goto after
}

// scanNameRest continues from inside a member's name to just past its colon.
func scanNameRest(b []byte, i int) (nameEnd, next int, f fault) {
	if nameEnd, f = scanStringRest(b, i); f != sound {
		return 0, nameEnd, f
	}
	if i = spaceEnd(b, nameEnd); at(b, i) != ':' {
		return 0, i, badColon
	}
	return nameEnd, i + 1, sound
}

// scanStringRest continues from inside a string to just past its closing quote.
func scanStringRest(b []byte, i int) (int, fault) {
	for {
		switch c := at(b, i); {
		case c == '"':
			return i + 1, sound
		case c >= utf8.RuneSelf:
			end := textEnd(b, i)
			if !vectorised.Valid(b[i:end]) {
				return i + validPrefix(b[i:end]), badUTF8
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
		if m := notPlain(w) &^ w; m != 0 {
			return i + bits.TrailingZeros64(m)>>3
		}
	}
	for i < len(b) && b[i] >= ' ' && b[i] != '"' && b[i] != '\\' {
		i++
	}
	return i
}

func validPrefix(text []byte) (n int) {
	for {
		r, size := utf8.DecodeRune(text[n:])
		if r == utf8.RuneError && size <= 1 {
			return n
		}
		n += size
	}
}

// notPlain sets the high bit of each lane that holds a quote, a backslash, a control or a non-ASCII byte.
// Flipping bit 1 puts the quote next to the control bytes, so that one
// subtraction finds both. A borrow only spoils lanes above one of the first three.
func notPlain(w uint64) uint64 {
	return (((w ^ 0x02*ones) - 0x21*ones) | ((w ^ '\\'*ones) - ones)) & highs
}

func scanNumber(b []byte, i int) (int, fault) {
	if at(b, i) == '-' {
		i++
	}
	var f fault
	if at(b, i) == '0' {
		i++
	} else if i, f = scanDigits(b, i); f != sound {
		return i, f
	}
	if at(b, i) == '.' {
		if i, f = scanDigits(b, i+1); f != sound {
			return i, f
		}
	}
	if at(b, i)|0x20 != 'e' {
		return i, sound
	}
	if i++; at(b, i) == '+' || at(b, i) == '-' {
		i++
	}
	return scanDigits(b, i)
}

func scanDigits(b []byte, start int) (int, fault) {
	i := start
	for at(b, i)-'0' < 10 {
		i++
	}
	if i == start {
		return i, badNumber
	}
	return i, sound
}

// plainEnd skips, a word at a time, string bytes that need no attention. It
// stops at a quote, a backslash, a control or non-ASCII byte, or within the
// last seven bytes of b.
func plainEnd(b []byte, i int) int {
	for ; i+8 <= len(b); i += 8 {
		if m := notPlain(binary.LittleEndian.Uint64(b[i : i+8 : i+8])); m != 0 {
			return i + bits.TrailingZeros64(m)>>3
		}
	}
	return i
}

// digitsEnd is plainEnd for digits.
func digitsEnd(b []byte, i int) int {
	for ; i+8 <= len(b); i += 8 {
		w := binary.LittleEndian.Uint64(b[i : i+8 : i+8])
		if m := ((w - '0'*ones) | (w + (0x7F-'9')*ones)) & highs; m != 0 {
			return i + bits.TrailingZeros64(m)>>3
		}
	}
	return i
}

// at reads 0, which is valid nowhere in JSON, past the end of b.
func at(b []byte, i int) byte {
	if uint(i) < uint(len(b)) {
		return b[i]
	}
	return 0
}

func hasWord(b []byte, i int, word string) bool {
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
