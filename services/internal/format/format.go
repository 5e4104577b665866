// Package format turns a Kafka record into row changes, whichever tool wrote it.
//
// A Reader belongs to one goroutine. What it returns depends on the record
// alone, never on earlier ones, so a replay gives the same changes. Errors name
// the cause and hold no text of the record.
package format

import (
	"fmt"
	"strings"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
)

// Op is what happened to a row.
type Op uint8

// The operations. Snapshot is a row read from the table rather than from its log.
const (
	Insert Op = iota
	Update
	Delete
	Snapshot
	Truncate
)

func (op Op) String() string {
	return [...]string{"insert", "update", "delete", "snapshot", "truncate"}[op]
}

// Change is one changed row, or one plain JSON event: an Insert without names.
// Its slices point into the record or the Reader, and must not be written to.
type Change struct {
	Database, Schema, Table []byte // unescaped; empty where the format has none
	Op                      Op
	// Row is a valid JSON object: the new row, or the removed one for a Delete.
	// It is nil for a Truncate. PostgreSQL by default fills in only the key
	// columns of a removed row, and leaves the others null or zero.
	Row []byte
	// Index makes reading Row quicker, where it is as the record had it.
	Index *jsonscan.Index
	// Old is a valid JSON object with earlier values of some or all columns,
	// changed or not. It is nil unless this is an Update that came with one.
	Old []byte
	// Time is when the database made the change, in ms; 0 if the message doesn't say.
	Time int64
	// Textual says that every value is a string or null, whatever its column's type.
	Textual bool
	// Unavailable names the columns of Row that hold a placeholder in place of
	// their unchanged value. An Insert has them when it is half of a key change.
	Unavailable []string

	keys keyFinder
}

// The kinds of message that carry no row and are no error.
const (
	ControlBootstrap   = "bootstrap"
	ControlDDL         = "ddl"
	ControlHeartbeat   = "heartbeat"
	ControlMessage     = "message"
	ControlQuery       = "query"
	ControlTombstone   = "tombstone"
	ControlTransaction = "transaction"
)

// Reader reads the records of one format.
type Reader interface {
	// Read returns exactly one of: some changes, a Control constant, or the
	// reason why the whole record is invalid. A nil value is a tombstone, and a
	// nil key differs from an empty one. The changes are valid until the next Read.
	Read(key, value []byte) (changes []Change, control string, err error)
}

// Options adapts a Reader to its producer's settings. The zero value fits their defaults.
type Options struct {
	// Placeholder is Debezium's unavailable.value.placeholder, if that was changed.
	// As there, it is text, or "hex:" followed by bytes in hexadecimal.
	Placeholder string
}

// Names lists the formats that New accepts.
func Names() []string { return []string{"maxwell", "canal", "debezium", "json"} }

// New returns a Reader for the named format.
func New(name string, opts Options) (Reader, error) {
	switch name {
	case "maxwell":
		return &maxwellReader{}, nil
	case "canal":
		return &canalReader{}, nil
	case "debezium":
		p, err := newPlaceholder(opts.Placeholder)
		if err != nil {
			return nil, err
		}
		return &debeziumReader{toast: toastFiller{placeholder: p}}, nil
	case "json":
		return &jsonReader{}, nil
	}
	return nil, fmt.Errorf("no format named %q; formats are %s", name, strings.Join(Names(), ", "))
}
