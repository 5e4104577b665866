package shape

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"
	"unicode"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
	"github.com/shunt-cdc/shunt/services/router/route/failure"
)

// MaxQuotingDepth is how many levels of JSON inside a string an Editor reads. The limit bounds the time for one value.
const MaxQuotingDepth = 8

var (
	errQuotedTooDeeply = fmt.Errorf("quoted more than %d times", MaxQuotingDepth)
	memberNameEnd      = regexp.MustCompile(`"\s*:`)
)

// appendEditedString edits the JSON that a string holds. Canal and Debezium send a JSON column as such a string.
//
// Text that looks like JSON but cannot be read may still hold the masked or dropped member.
// Such text is replaced by null, and takeFailure reports it.
func (e *Editor) appendEditedString(dst, token []byte, masks, drops *EditTree) []byte {
	inner := bytes.TrimFunc(jsonscan.AppendText(nil, token), isInvisible)
	if !looksLikeJSON(inner) {
		return append(dst, token...)
	}
	err := jsonscan.Validate(inner)
	if err == nil && e.quotingDepth == MaxQuotingDepth {
		err = errQuotedTooDeeply
	}
	if err != nil {
		e.editCount++
		e.unreadable = cmp.Or(e.unreadable, unreadableTextFailure(cmp.Or(masks, drops), err))
		return append(dst, "null"...)
	}
	editsBefore := e.editCount
	e.quotingDepth++
	edited := e.appendEdited(nil, inner, masks, drops)
	e.quotingDepth--
	if e.editCount == editsBefore {
		return append(dst, token...)
	}
	return jsonscan.AppendQuoted(dst, edited)
}

// isInvisible is true of white space, control characters and a byte order mark.
func isInvisible(r rune) bool { return unicode.IsSpace(r) || !unicode.IsGraphic(r) }

// looksLikeJSON says whether text starts like a string, array or object, or has the end of a member's name anywhere.
func looksLikeJSON(text []byte) bool {
	return jsonscan.KindOf(text) >= jsonscan.String || memberNameEnd.Match(text)
}

func unreadableTextFailure(edits *EditTree, cause error) *failure.Failure {
	holder := "a value"
	if edits.name != "" {
		holder = fmt.Sprintf("%q", edits.name)
	}
	return failure.Newf(failure.InvalidJSONText, "%s holds text that looks like JSON and cannot be read, so mask or drop cannot reach into it: %v", holder, cause)
}

// takeFailure returns the first failure since its last call, or nil if all edits were applied.
func (e *Editor) takeFailure() (f *failure.Failure) {
	f, e.unreadable = e.unreadable, nil
	return f
}
