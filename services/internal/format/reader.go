package format

import (
	"bytes"
	"fmt"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
)

// byteOrderMark starts the first record of a file that was piped into a topic as it was saved.
var byteOrderMark = []byte("\uFEFF")

// baseReader is the state that every Reader keeps for the record in hand.
type baseReader struct {
	scan       jsonscan.Scanner
	index      jsonscan.Index // of the row
	err        error          // the first fault that is not one of JSON syntax
	textBuffer []byte         // backs the names that had escapes
	changes    []Change
	keyColumns []KeyColumn
}

func (e *baseReader) reset(value []byte) {
	e.scan.Reset(bytes.TrimPrefix(value, byteOrderMark))
	e.err, e.textBuffer = nil, e.textBuffer[:0]
	e.index.Forget()
}

// finishScan reports broken JSON first, since that may be what caused any other problem.
func (e *baseReader) finishScan() error {
	if err := e.scan.Finish(); err != nil {
		return err
	}
	return e.err
}

func (e *baseReader) fail(err error) {
	if e.err == nil {
		e.err = err
	}
}

// enterObject steps into the next value, which must be an object.
func (e *baseReader) enterObject(what string) bool {
	if e.scan.Enter(jsonscan.Object) {
		return true
	}
	e.fail(wrongKindError(what, e.scan.Value(), jsonscan.Object))
	return false
}

// saveValue stores the current member's value. A repeat is refused: whichever of the
// two we chose, another reader of the same topic might choose the other.
func (e *baseReader) saveValue(token *[]byte) {
	if *token != nil {
		e.failDuplicateMember()
	}
	*token = e.scan.Value()
}

// saveIndexedRow is keep that also indexes the value.
func (e *baseReader) saveIndexedRow(token *[]byte) {
	if *token != nil {
		e.failDuplicateMember()
	}
	*token = e.scan.IndexedValue(&e.index)
}

// saveContainer is keep that, if the value is a container of the given kind, has
// scanItems read its inside in the same pass.
func (e *baseReader) saveContainer(token *[]byte, kind jsonscan.Kind, scanItems func()) {
	start := e.scan.Rest()
	if *token != nil || !e.scan.Enter(kind) {
		e.saveValue(token)
		return
	}
	scanItems()
	*token = start[:len(start)-len(e.scan.Rest())]
}

// failDuplicateMember quotes the current member's name, so it is only for names that a format defines.
func (e *baseReader) failDuplicateMember() {
	e.fail(fmt.Errorf("the member %q appears twice", e.scan.Name()))
}

// requiredText unescapes a member that must be a string with something in it.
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

// optionalText is name for a member that may also be empty, null or absent.
func (e *baseReader) optionalText(what string, token []byte) []byte {
	if isNullOrAbsent(token) || string(token) == `""` {
		return nil
	}
	return e.requiredText(what, token)
}

// requiredObject checks a member that must be an object.
func (e *baseReader) requiredObject(what string, token []byte) []byte {
	if jsonscan.KindOf(token) != jsonscan.Object {
		e.fail(wrongKindError(what, token, jsonscan.Object))
	}
	return token
}

// optionalObject is row for a member that may also be null or absent.
func (e *baseReader) optionalObject(what string, token []byte) []byte {
	if isNullOrAbsent(token) {
		return nil
	}
	return e.requiredObject(what, token)
}

// startChange starts a result of one change, for the caller to fill in.
func (e *baseReader) startChange() *Change {
	e.changes = append(e.changes[:0], Change{Index: &e.index})
	return &e.changes[0]
}

// result ends a Read that found changes, unless it also found a problem.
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
