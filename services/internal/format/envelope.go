package format

import (
	"bytes"
	"fmt"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
)

// byteOrderMark starts the first record of a file that was piped into a topic as it was saved.
var byteOrderMark = []byte("\uFEFF")

// envelope is the state that every Reader keeps for the record in hand.
type envelope struct {
	scan    jsonscan.Scanner
	index   jsonscan.Index // of the row
	problem error          // the first fault that is not one of JSON syntax
	text    []byte         // backs the names that had escapes
	changes []Change
	columns []KeyColumn
}

func (e *envelope) reset(value []byte) {
	e.scan.Reset(bytes.TrimPrefix(value, byteOrderMark))
	e.problem, e.text = nil, e.text[:0]
	e.index.Forget()
}

// finish reports broken JSON first, since that may be what caused any other problem.
func (e *envelope) finish() error {
	if err := e.scan.Finish(); err != nil {
		return err
	}
	return e.problem
}

func (e *envelope) fail(err error) {
	if e.problem == nil {
		e.problem = err
	}
}

// enter steps into the next value, which must be an object.
func (e *envelope) enter(what string) bool {
	if e.scan.Enter(jsonscan.Object) {
		return true
	}
	e.fail(wrongKind(what, e.scan.Value(), jsonscan.Object))
	return false
}

// keep stores the current member's value. A repeat is refused: whichever of the
// two we chose, another reader of the same topic might choose the other.
func (e *envelope) keep(token *[]byte) {
	if *token != nil {
		e.repeated()
	}
	*token = e.scan.Value()
}

// keepRow is keep that also indexes the value.
func (e *envelope) keepRow(token *[]byte) {
	if *token != nil {
		e.repeated()
	}
	*token = e.scan.IndexedValue(&e.index)
}

// keepOpened is keep that, if the value is a container of the given kind, has
// scanItems read its inside in the same pass.
func (e *envelope) keepOpened(token *[]byte, kind jsonscan.Kind, scanItems func()) {
	start := e.scan.Rest()
	if *token != nil || !e.scan.Enter(kind) {
		e.keep(token)
		return
	}
	scanItems()
	*token = start[:len(start)-len(e.scan.Rest())]
}

// repeated quotes the current member's name, so it is only for names that a format defines.
func (e *envelope) repeated() {
	e.fail(fmt.Errorf("the member %q appears twice", e.scan.Name()))
}

// name unescapes a member that must be a string with something in it.
func (e *envelope) name(what string, token []byte) []byte {
	if jsonscan.KindOf(token) != jsonscan.String {
		e.fail(wrongKind(what, token, jsonscan.String))
		return nil
	}
	text := jsonscan.Text(token, &e.text)
	if len(text) == 0 {
		e.fail(fmt.Errorf("%s is empty", what))
	}
	return text
}

// optionalName is name for a member that may also be empty, null or absent.
func (e *envelope) optionalName(what string, token []byte) []byte {
	if isNothing(token) || string(token) == `""` {
		return nil
	}
	return e.name(what, token)
}

// row checks a member that must be an object.
func (e *envelope) row(what string, token []byte) []byte {
	if jsonscan.KindOf(token) != jsonscan.Object {
		e.fail(wrongKind(what, token, jsonscan.Object))
	}
	return token
}

// optionalRow is row for a member that may also be null or absent.
func (e *envelope) optionalRow(what string, token []byte) []byte {
	if isNothing(token) {
		return nil
	}
	return e.row(what, token)
}

// only starts a result of one change, for the caller to fill in.
func (e *envelope) only() *Change {
	e.changes = append(e.changes[:0], Change{Index: &e.index})
	return &e.changes[0]
}

// result ends a Read that found changes, unless it also found a problem.
func (e *envelope) result() ([]Change, string, error) {
	if e.problem != nil {
		return nil, "", e.problem
	}
	return e.changes, "", nil
}

func isNothing(token []byte) bool {
	kind := jsonscan.KindOf(token)
	return kind == jsonscan.Absent || kind == jsonscan.Null
}

func wrongKind(what string, token []byte, want jsonscan.Kind) error {
	return fmt.Errorf("%s is %v, expected %v", what, jsonscan.KindOf(token), want)
}
