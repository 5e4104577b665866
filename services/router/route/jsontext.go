package route

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"
	"unicode"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
)

// maxQuoting bounds the time that strings within strings can take.
const maxQuoting = 8

var (
	errQuotedTooDeeply = fmt.Errorf("quoted more than %d times", maxQuoting)
	memberNameEnd      = regexp.MustCompile(`"\s*:`)
)

// applyWithin edits the JSON that a string holds, which is how Canal and Debezium send a JSON column.
// Text that looks like JSON and cannot be read may hold the member, so it sets e.unreadable and is not copied.
func (e *editor) applyWithin(dst, token []byte, masks, drops *edit) []byte {
	inner := bytes.TrimFunc(jsonscan.AppendText(nil, token), isInvisible)
	if !looksLikeJSON(inner) {
		return append(dst, token...)
	}
	err := jsonscan.Validate(inner)
	if err == nil && e.quoting == maxQuoting {
		err = errQuotedTooDeeply
	}
	if err != nil {
		e.edits++
		e.unreadable = cmp.Or(e.unreadable, failUnreadableText(cmp.Or(masks, drops), err))
		return append(dst, null...)
	}
	before := e.edits
	e.quoting++
	edited := e.apply(nil, inner, masks, drops)
	e.quoting--
	if e.edits == before {
		return append(dst, token...)
	}
	return jsonscan.AppendQuoted(dst, edited)
}

// isInvisible is true of white space, control characters and a byte order mark.
func isInvisible(r rune) bool { return unicode.IsSpace(r) || !unicode.IsGraphic(r) }

// looksLikeJSON says whether text starts as a string, array or object does, or has a member anywhere.
func looksLikeJSON(text []byte) bool {
	return jsonscan.KindOf(text) >= jsonscan.String || memberNameEnd.Match(text)
}

func failUnreadableText(at *edit, cause error) *failure {
	holder := "a value"
	if at.name != "" {
		holder = fmt.Sprintf("%q", at.name)
	}
	return failf(ReasonInvalidJSONText, "%s holds text that looks like JSON and cannot be read, so mask or drop cannot reach into it: %v", holder, cause)
}

// takeFailure says why the edits since the last call are incomplete, or is nil.
func (e *editor) takeFailure() (f *failure) {
	f, e.unreadable = e.unreadable, nil
	return f
}
