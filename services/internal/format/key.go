package format

import "github.com/shunt-cdc/shunt/services/internal/jsonscan"

// KeyState is what a message says about its table's primary key.
type KeyState uint8

const (
	// KeyUnknown means that the message doesn't say.
	KeyUnknown KeyState = iota
	// KeyNone means that the message says the table has no key.
	KeyNone
	// KeyNamed means that the message names at least one key column.
	KeyNamed
)

// maxKeyColumns limits the number of lookups in a row that one message can cause. MySQL allows 16
// columns in a key, and MariaDB and PostgreSQL allow 32.
const maxKeyColumns = 64

// KeyColumn is one column of a primary key.
type KeyColumn struct {
	Name  []byte // unescaped, and spelled as in Row
	Value []byte // its JSON token in Row; nil if Row lacks the column
}

// Key returns the primary key's columns, in the key's order. Read does not look for the key, so a
// change whose key is not needed costs nothing extra. The result is valid until the next Read, or
// until the next call of Key on any change from the same Reader.
func (c *Change) Key() ([]KeyColumn, KeyState) {
	if c.keys == nil || c.Row == nil {
		return nil, KeyUnknown
	}
	return c.keys.findKey(c.Row)
}

// keyFinder is a Reader that can find the primary key of a row of its current record.
type keyFinder interface {
	findKey(row []byte) ([]KeyColumn, KeyState)
}

// collectKeyNames sets e.keyColumns to the column names in a JSON array of strings. It returns
// false if names is anything else, and stops early if the array is too long.
func (e *baseReader) collectKeyNames(names []byte) bool {
	e.keyColumns = e.keyColumns[:0]
	for name := range jsonscan.Elements(names) {
		if jsonscan.KindOf(name) != jsonscan.String || len(e.keyColumns) > maxKeyColumns {
			return false
		}
		e.keyColumns = append(e.keyColumns, KeyColumn{Name: jsonscan.Text(name, &e.textBuffer)})
	}
	return jsonscan.KindOf(names) == jsonscan.Array
}

// addKeyName appends a column to e.keyColumns. It copies the name, because the scanner may reuse
// the name's bytes.
func (e *baseReader) addKeyName(name []byte) {
	start := len(e.textBuffer)
	e.textBuffer = append(e.textBuffer, name...)
	e.keyColumns = append(e.keyColumns, KeyColumn{Name: e.textBuffer[start:len(e.textBuffer):len(e.textBuffer)]})
}

// keyState returns the KeyState for the columns in e.keyColumns.
func (e *baseReader) keyState() KeyState {
	switch {
	case len(e.keyColumns) == 0:
		return KeyNone
	case len(e.keyColumns) > maxKeyColumns:
		return KeyUnknown
	}
	return KeyNamed
}

// lookUpKeyValues finds the value of each column of e.keyColumns in row. The names must match
// exactly.
func (e *baseReader) lookUpKeyValues(row []byte) ([]KeyColumn, KeyState) {
	if state := e.keyState(); state != KeyNamed {
		return nil, state
	}
	for i := range e.keyColumns {
		e.keyColumns[i].Value = jsonscan.LookupIn(&e.index, row, e.keyColumns[i].Name)
	}
	return e.keyColumns, KeyNamed
}
