package jsonscan

import "fmt"

// MaxDepth is how many objects and arrays may be open at once. MySQL allows
// 100 in a JSON column, which leaves room for an envelope around it.
const MaxDepth = 128

// Error says why a text is not JSON. It never quotes the text, so it is safe to log.
type Error struct {
	Cause  string
	Offset int // offset of the invalid byte, counted from 0
}

func (e *Error) Error() string {
	return fmt.Sprintf("invalid JSON at byte %d: %s", e.Offset, e.Cause)
}

// errorCode is the cause of an Error as a small integer, which is cheap for the scan functions to
// return.
type errorCode uint8

const (
	noError errorCode = iota
	badValue
	badName
	badColon
	badComma
	badNumber
	badEscape
	badControl
	badUTF8
	tooDeep
	trailingContent
)

var causes = [...]string{
	badValue:        "expected a value",
	badName:         "expected a member name in double quotes",
	badColon:        "expected a colon after the member name",
	badComma:        "expected a comma or the matching closing bracket",
	badNumber:       "malformed number",
	badEscape:       "malformed escape in a string",
	badControl:      "unescaped control character in a string",
	badUTF8:         "invalid UTF-8",
	tooDeep:         fmt.Sprintf("nested deeper than %d levels", MaxDepth),
	trailingContent: "more content after the value",
}

// toError returns the Error for a code that was found at offset in text, or nil for noError.
func (code errorCode) toError(text []byte, offset int) error {
	switch {
	case code == noError:
		return nil
	case len(text) == 0:
		return &Error{Cause: "the text is empty"}
	case offset >= len(text):
		return &Error{Cause: "the text ends too early", Offset: len(text)}
	}
	return &Error{Cause: causes[code], Offset: offset}
}
