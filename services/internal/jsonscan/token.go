package jsonscan

import (
	"encoding/binary"
	"iter"
	"math/bits"
	"strconv"
)

// Kind is a token's JSON type.
type Kind uint8

// The kinds. Absent is the kind of a nil token, which Lookup returns for a missing member.
const (
	Absent Kind = iota
	Null
	Bool
	Number
	String
	Array
	Object
)

var kinds = [256]Kind{
	'n': Null, 't': Bool, 'f': Bool, '"': String, '[': Array, '{': Object, '-': Number,
	'0': Number, '1': Number, '2': Number, '3': Number, '4': Number,
	'5': Number, '6': Number, '7': Number, '8': Number, '9': Number,
}

func (k Kind) String() string {
	return [...]string{"absent", "null", "a boolean", "a number", "a string", "an array", "an object"}[k]
}

// KindOf returns the type of a token.
func KindOf(token []byte) Kind { return kinds[byteAt(token, 0)] }

// Int returns the value of a token that is written as an integer and fits an int64.
func Int(token []byte) (int64, bool) {
	var n int64
	for i, c := range token {
		if c-'0' > 9 || i == 18 { // The token has a sign, is not an integer, or might overflow.
			return parseInt(token)
		}
		n = 10*n + int64(c-'0')
	}
	return n, len(token) > 0
}

func parseInt(token []byte) (int64, bool) {
	if KindOf(token) != Number {
		return 0, false
	}
	n, err := strconv.ParseInt(string(token), 10, 64)
	if err != nil {
		return 0, false
	}
	return n, true
}

// Lookup returns the value of the first member whose unescaped name is name.
// It returns nil if there is none, or if object is not an object.
func Lookup[S string | []byte](object []byte, name S) []byte {
	for token, value := range Members(object) {
		if Equal(token, name) {
			return value
		}
	}
	return nil
}

// Members is [Index.Members] without an index.
func Members(object []byte) iter.Seq2[[]byte, []byte] { return (*Index)(nil).Members(object) }

// Elements yields the tokens of an array, and nothing for any other token.
func Elements(array []byte) iter.Seq[[]byte] {
	return func(yield func(value []byte) bool) {
		if KindOf(array) != Array {
			return
		}
		for i := 0; ; {
			var value []byte
			if value, i = valueAfter(array, i); value == nil || !yield(value) {
				return
			}
		}
	}
}

// memberAfter reads the member that follows the opening brace or comma at offset i. next is the
// offset of the comma or closing brace after the member. value is nil if no member follows.
func memberAfter(b []byte, i int) (name, value []byte, next int) {
	start := spaceEnd(b, i+1)
	if byteAt(b, start) != '"' {
		return nil, nil, 0
	}
	// Most names, and most values, are plain strings with no space around them. Those need no call.
	end := plainEnd(b, start+1) + 1
	if byteAt(b, end-1) != '"' {
		end = stringEnd(b, end-1)
	} else if byteAt(b, end) == ':' && byteAt(b, end+1) == '"' {
		if next = plainEnd(b, end+2) + 1; byteAt(b, next-1) == '"' {
			return b[start:end:end], b[end+1 : next : next], spaceEnd(b, next)
		}
	}
	value, next = valueAfter(b, spaceEnd(b, end))
	return b[start:end:end], value, next
}

// valueAfter reads the value that follows the opening bracket, colon or comma at offset i. next is
// the offset of the comma or closing bracket after the value. value is nil if no value follows.
func valueAfter(b []byte, i int) (value []byte, next int) {
	start := spaceEnd(b, i+1)
	end := start
	switch kinds[byteAt(b, start)] {
	case Absent:
		return nil, 0
	case String:
		end = stringEnd(b, start+1)
	case Object, Array:
		end, _ = scanValue(b, start, 0, nil)
	default:
		for end < len(b) && b[end] > ' ' && b[end] != ',' && b[end]|0x20 != '}' { // |0x20 makes ']' match too.
			end++
		}
	}
	return b[start:end:end], spaceEnd(b, end)
}

// stringEnd continues from an offset inside a valid string, and returns the offset just after the
// closing quote.
func stringEnd(b []byte, i int) int {
	for i < len(b) {
		if i+8 <= len(b) {
			w := binary.LittleEndian.Uint64(b[i : i+8 : i+8])
			m := (((w ^ '"'*lowBits) - lowBits) | ((w ^ '\\'*lowBits) - lowBits)) &^ w & highBits
			if m == 0 {
				i += 8
				continue
			}
			i += bits.TrailingZeros64(m) >> 3
		}
		switch b[i] {
		case '"':
			return i + 1
		case '\\':
			i++
		}
		i++
	}
	return len(b)
}
