package format

import (
	"bytes"
	"fmt"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
)

// byteOrderMark is ignored at the start of a message. Some editors start a file with this mark, so
// the first record has it when such a file is piped into a topic.
var byteOrderMark = []byte("\uFEFF")

// baseReader holds the state of the current record, and the helpers that all Readers share.
//
// A Reader works in two steps. First it scans the message once, and saves the tokens of the members
// that it needs. Then it checks those tokens and builds the changes. The helpers do not return
// errors. They store the first error in err, and finishScan or result returns it. Their parameter
// named what is the name of the value in error messages.
type baseReader struct {
	scan       jsonscan.Scanner
	index      jsonscan.Index // covers the row that was scanned last
	err        error          // the first error, except JSON syntax errors, which scan holds
	textBuffer []byte         // holds names that had to be unescaped or copied
	changes    []Change
	keyColumns []KeyColumn
}

func (e *baseReader) reset(value []byte) {
	e.scan.Reset(bytes.TrimPrefix(value, byteOrderMark))
	e.err, e.textBuffer = nil, e.textBuffer[:0]
	e.index.Forget()
}

// finishScan ends the scan and returns the first error. A JSON syntax error has priority, because
// it may be the cause of any other error.
func (e *baseReader) finishScan() error {
	if err := e.scan.Finish(); err != nil {
		return err
	}
	return e.err
}

// fail stores err, unless the current record already has an error.
func (e *baseReader) fail(err error) {
	if e.err == nil {
		e.err = err
	}
}

// enterObject steps into the next value. If that value is not an object, enterObject consumes it,
// stores an error and returns false.
func (e *baseReader) enterObject(what string) bool {
	if e.scan.Enter(jsonscan.Object) {
		return true
	}
	e.fail(wrongKindError(what, e.scan.Value(), jsonscan.Object))
	return false
}

// saveValue saves the current member's value in *token. A member that appears twice is an error:
// whichever value Shunt chose, another consumer of the same topic might choose the other value.
func (e *baseReader) saveValue(token *[]byte) {
	if *token != nil {
		e.failDuplicateMember()
	}
	*token = e.scan.Value()
}

// saveIndexedRow is like saveValue, and also indexes the value's members in e.index.
func (e *baseReader) saveIndexedRow(token *[]byte) {
	if *token != nil {
		e.failDuplicateMember()
	}
	*token = e.scan.IndexedValue(&e.index)
}

// saveContainer is like saveValue. If the value is an object or array of the given kind, it also
// enters the value and calls scanItems to read all its items, so the value is scanned only once.
func (e *baseReader) saveContainer(token *[]byte, kind jsonscan.Kind, scanItems func()) {
	start := e.scan.Rest()
	if *token != nil || !e.scan.Enter(kind) {
		e.saveValue(token)
		return
	}
	scanItems()
	*token = start[:len(start)-len(e.scan.Rest())]
}

// failDuplicateMember stores an error that quotes the current member's name. Errors must not hold
// user data, so call it only for names that the format defines.
func (e *baseReader) failDuplicateMember() {
	e.fail(fmt.Errorf("the member %q appears twice", e.scan.Name()))
}

// requiredText returns the unescaped text of token. It stores an error unless token is a non-empty
// string.
func (e *baseReader) requiredText(what string, token []byte) []byte {
	if jsonscan.KindOf(token) != jsonscan.String {
		e.fail(wrongKindError(what, token, jsonscan.String))
		return nil
	}
	text := jsonscan.Text(token, &e.textBuffer)
	if len(text) == 0 {
		e.fail(fmt.Errorf("%s is empty", what))
	}
	return text
}

// optionalText is like requiredText, but returns nil for a token that is empty, null or absent.
func (e *baseReader) optionalText(what string, token []byte) []byte {
	if isNullOrAbsent(token) || string(token) == `""` {
		return nil
	}
	return e.requiredText(what, token)
}

// requiredObject returns token. It stores an error unless token is an object.
func (e *baseReader) requiredObject(what string, token []byte) []byte {
	if jsonscan.KindOf(token) != jsonscan.Object {
		e.fail(wrongKindError(what, token, jsonscan.Object))
	}
	return token
}

// optionalObject is like requiredObject, but returns nil for a token that is null or absent.
func (e *baseReader) optionalObject(what string, token []byte) []byte {
	if isNullOrAbsent(token) {
		return nil
	}
	return e.requiredObject(what, token)
}

// startChange resets e.changes to one empty change, and returns that change for the caller to fill
// in.
func (e *baseReader) startChange() *Change {
	e.changes = append(e.changes[:0], Change{Index: &e.index})
	return &e.changes[0]
}

// result returns what Read returns for a message with rows: the changes, or the stored error.
func (e *baseReader) result() ([]Change, string, error) {
	if e.err != nil {
		return nil, "", e.err
	}
	return e.changes, "", nil
}

func isNullOrAbsent(token []byte) bool {
	kind := jsonscan.KindOf(token)
	return kind == jsonscan.Absent || kind == jsonscan.Null
}

func wrongKindError(what string, token []byte, want jsonscan.Kind) error {
	return fmt.Errorf("%s is %v, expected %v", what, jsonscan.KindOf(token), want)
}
