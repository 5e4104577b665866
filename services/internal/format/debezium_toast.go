package format

import (
	"bytes"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
)

const (
	// minToastBytes is the size below which PostgreSQL never stores a value out of line.
	minToastBytes = 24
	// maxInterned and maxInternedBytes bound the column names that are kept for reuse.
	maxInterned      = 4096
	maxInternedBytes = 256
)

// toastFiller replaces the placeholders in a row with values from the old row.
//
// PostgreSQL stores a large value out of line, which it calls TOAST. If an update does not change
// such a value, the new row in the log lacks it, and Debezium sends a placeholder instead.
type toastFiller struct {
	placeholder     *placeholder
	out, nameBuffer []byte
	oldColumns      [][2][]byte // name and value
	unavailable     []string
	interned        map[string]string
}

// fill replaces each placeholder in row with the column's real value in old. It also returns the
// names of the columns for which old has no real value. Both results are valid until the next call.
func (t *toastFiller) fill(row, old []byte) (filled []byte, unavailable []string) {
	t.out, t.oldColumns, t.unavailable = t.out[:0], t.oldColumns[:0], t.unavailable[:0]
	for name, value := range jsonscan.Members(old) {
		t.oldColumns = append(t.oldColumns, [2][]byte{name, value})
	}
	rest, columnIndex := row, 0
	for name, value := range jsonscan.Members(row) {
		if columnIndex++; !t.placeholder.matches(value) {
			continue
		}
		if earlier := t.oldValue(columnIndex-1, name); earlier != nil {
			before, after := splitAround(rest, value)
			t.out, rest = append(append(t.out, before...), earlier...), after
		} else {
			t.unavailable = append(t.unavailable, t.intern(name))
		}
	}
	t.out = append(t.out, rest...)
	if len(t.unavailable) == 0 {
		return t.out, nil
	}
	return t.out, t.unavailable
}

// oldValue returns a column's real value in the old row, or nil if the old row has none. The old
// row lists its columns in the same order as the new row.
//
// If the old row holds only the replica identity, its other columns hold null, zero or the column's
// default. oldValue rejects these values by their length: they are too short to have been stored
// out of line.
func (t *toastFiller) oldValue(columnIndex int, name []byte) []byte {
	if columnIndex >= len(t.oldColumns) || !bytes.Equal(t.oldColumns[columnIndex][0], name) {
		return nil
	}
	if value := t.oldColumns[columnIndex][1]; len(value) > minToastBytes && !t.placeholder.matches(value) {
		return value
	}
	return nil
}

// intern returns a column's unescaped name as a string. It reuses the strings of earlier calls, so
// that it rarely allocates.
func (t *toastFiller) intern(token []byte) string {
	t.nameBuffer = t.nameBuffer[:0]
	text := jsonscan.Text(token, &t.nameBuffer)
	if name, ok := t.interned[string(text)]; ok {
		return name
	}
	if t.interned == nil || len(t.interned) == maxInterned {
		t.interned = map[string]string{}
	}
	name := string(text)
	if len(name) <= maxInternedBytes {
		t.interned[name] = name
	}
	return name
}
