// Package jsonscan reads JSON in place, without decoding or allocating. It returns each value as a
// token: a subslice of the input with the value's exact bytes, and no white space around them.
//
// [Validate] and [Scanner] accept untrusted text. They check all of RFC 8259, including UTF-8, in
// one pass. All other functions expect tokens that have passed that check. For any other input
// their results are meaningless, but they never panic.
//
// JSON allows an object to repeat a name. Iteration yields every occurrence, and [Lookup] returns
// the first.
//
// Read this file first. grammar.go has the validating loops behind Scanner. token.go, text.go and
// index.go work on validated tokens.
package jsonscan

import "math"

// Validate returns an [*Error] unless text is exactly one JSON value.
func Validate(text []byte) error {
	var s Scanner
	s.Reset(text)
	s.Value()
	return s.Finish()
}

// Scanner validates a text while its caller visits the parts that it needs:
//
//	s.Reset(text)
//	if s.Enter(Object) {
//		for s.Member() {
//			use(s.Name(), s.Value())
//		}
//	} else {
//		s.Value()
//	}
//	err := s.Finish()
//
// The caller must consume each value exactly once: with Value, with Skip, or with Enter and a loop
// that runs to its end. After a syntax error, every loop ends and Value returns nil. The caller
// must not trust anything that it has read until Finish has returned nil.
type Scanner struct {
	text        []byte
	pos         int
	depth       int
	justEntered bool // no item of the current container has been read yet
	errCode     errorCode
	name        []byte
	scratch     []byte // holds a name that had escapes
}

// Reset starts on a new text.
func (s *Scanner) Reset(text []byte) {
	s.text, s.pos, s.depth, s.justEntered, s.errCode = text, spaceEnd(text, 0), 0, false, noError
}

// Enter steps into the next value if it is of the given kind, Object or Array.
// Otherwise it consumes nothing.
func (s *Scanner) Enter(kind Kind) bool {
	if s.errCode != noError || kinds[byteAt(s.text, s.pos)] != kind {
		return false
	}
	if s.depth == MaxDepth {
		s.errCode = tooDeep
		return false
	}
	s.pos++
	s.depth++
	s.justEntered = true
	return true
}

// Element moves to the next value of the entered array. At the end of the array, it leaves the
// array and returns false.
func (s *Scanner) Element() bool { return s.nextItem(']') }

// Member moves to the next value of the entered object. At the end of the object, it leaves the
// object and returns false.
func (s *Scanner) Member() bool {
	b, start := s.text, s.pos+1
	if s.justEntered || byteAt(b, s.pos) != ',' || byteAt(b, start) != '"' || s.errCode != noError {
		if !s.nextItem('}') {
			return false
		}
		if start = s.pos; byteAt(b, start) != '"' {
			s.errCode = badName
			return false
		}
	}
	i := plainEnd(b, start+1)
	if byteAt(b, i) == '"' && byteAt(b, i+1) == ':' {
		s.name, s.pos = b[start+1:i], spaceEnd(b, i+2)
		return true
	}
	if i, s.pos, s.errCode = scanNameRest(b, i); s.errCode != noError {
		return false
	}
	s.scratch = s.scratch[:0]
	s.name, s.pos = Text(b[start:i], &s.scratch), spaceEnd(b, s.pos)
	return true
}

// nextItem moves to the next element or member of the current container. If it finds the closing
// bracket closer instead, it leaves the container and returns false.
func (s *Scanner) nextItem(closer byte) bool {
	if s.errCode != noError {
		return false
	}
	first := s.justEntered
	s.justEntered = false
	s.pos = spaceEnd(s.text, s.pos)
	switch c := byteAt(s.text, s.pos); {
	case c == closer:
		s.pos++
		s.depth--
		return false
	case first:
		return true
	case c == ',':
		s.pos = spaceEnd(s.text, s.pos+1)
		return true
	}
	s.errCode = badComma
	return false
}

// Name returns the current member's name, unescaped. It is valid until the next call of Member.
func (s *Scanner) Name() []byte { return s.name }

// Value consumes the next value and returns its token.
func (s *Scanner) Value() []byte {
	if s.errCode != noError {
		return nil
	}
	b, start := s.text, s.pos
	if byteAt(b, start) != '"' {
		s.pos, s.errCode = scanValue(b, start, s.depth, nil)
	} else if i := plainEnd(b, start+1); byteAt(b, i) == '"' { // Most values are plain strings, so this case avoids a call.
		s.pos = i + 1
	} else {
		s.pos, s.errCode = scanStringRest(b, i)
	}
	if s.errCode != noError {
		return nil
	}
	return s.text[start:s.pos:s.pos]
}

// IndexedValue is like Value. If the value is an object, it also records the object's members in
// ix.
func (s *Scanner) IndexedValue(ix *Index) []byte {
	ix.Forget()
	start := s.pos
	if s.errCode != noError || byteAt(s.text, start) != '{' || len(s.text) > math.MaxInt32 {
		return s.Value()
	}
	ix.objectOffset, ix.count = start, 0
	if s.pos, s.errCode = scanValue(s.text, start, s.depth, ix); s.errCode != noError {
		return nil
	}
	token := s.text[start:s.pos:s.pos]
	if ix.count <= maxIndexed {
		ix.object = token
	}
	return token
}

// Rest returns the text that has not been consumed yet. That text is not validated.
func (s *Scanner) Rest() []byte { return s.text[s.pos:] }

// Skip consumes the next n bytes without validating them. The caller must know that these bytes are
// an object, array or string that has been validated before, at the same depth. Directly after
// Enter, the bytes may also be one or more whole items, without the comma that follows them.
func (s *Scanner) Skip(n int) { s.pos, s.justEntered = s.pos+n, false }

// Finish checks that nothing follows the value, and returns the first syntax error as an [*Error].
func (s *Scanner) Finish() error {
	if s.errCode == noError {
		if s.pos = spaceEnd(s.text, s.pos); s.pos < len(s.text) {
			s.errCode = trailingContent
		}
	}
	return s.errCode.toError(s.text, s.pos)
}
