package format

import "github.com/shunt-cdc/shunt/services/internal/jsonscan"

// Op is what happened to a row.
type Op uint8

// The operations. A Snapshot is a row that was read from the table, not from the database's log.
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

// Change is one changed row, or one plain JSON event. An event is an Insert with no database or
// table. The slices point into the record or into the Reader's buffers, and must not be modified.
type Change struct {
	Database, Schema, Table []byte // unescaped; empty where the format has none
	Op                      Op
	// Row is a valid JSON object: the new row, or the removed row for a Delete. It is nil for a
	// Truncate. By default, PostgreSQL fills in only the key columns of a removed row, and leaves
	// the other columns null or zero.
	Row []byte
	// Index makes lookups in Row faster. If the index does not cover Row, for example because the
	// Reader has rewritten the row, lookups still work but scan the row.
	Index *jsonscan.Index
	// Old is a valid JSON object with the earlier values of some or all columns. It may include
	// columns that did not change. It is nil unless the change is an Update whose message has
	// earlier values.
	Old []byte
	// Time is when the database made the change, in milliseconds since 1970. It is 0 if the message
	// does not say.
	Time int64
	// Textual is true if every value is a string or null, whatever the type of its column.
	Textual bool
	// Unavailable names the columns of Row that hold a placeholder instead of their unchanged
	// value. An Insert can have such columns too, because Debezium sends a change of primary key as
	// a Delete and an Insert.
	Unavailable []string

	keys keyFinder
}

// The kinds of control message. A control message is valid, but carries no row.
const (
	ControlBootstrap   = "bootstrap"
	ControlDDL         = "ddl"
	ControlHeartbeat   = "heartbeat"
	ControlMessage     = "message"
	ControlQuery       = "query"
	ControlTombstone   = "tombstone"
	ControlTransaction = "transaction"
)
