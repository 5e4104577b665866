package format

import (
	"bytes"
	"errors"
	"math"
	"unicode"
	"unicode/utf8"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
)

var (
	errMaxwellType      = errors.New("type is not one that Maxwell writes; is the source's format right?")
	errMaxwellEncrypted = errors.New("the row is encrypted; run Maxwell with encrypt=none")
)

// maxwell reads Maxwell's JSON: one row per message, with the primary key in the Kafka key.
type maxwell struct {
	envelope
	key []byte
	msg maxwellMessage
}

// maxwellMessage holds the tokens of the members that matter.
type maxwellMessage struct {
	database, table, kind, ts, data, old, keyColumns, encrypted []byte
}

func (r *maxwell) Read(key, value []byte) ([]Change, string, error) {
	if value == nil {
		return nil, ControlTombstone, nil
	}
	r.key = key
	if err := r.scanMessage(value); err != nil {
		return nil, "", err
	}
	m := &r.msg
	if m.encrypted != nil && m.data == nil {
		return nil, "", errMaxwellEncrypted
	}
	c := r.only()
	switch string(r.name("type", m.kind)) {
	case "insert":
		c.Op = Insert
	case "update":
		c.Op, c.Old = Update, r.optionalRow("old", m.old)
	case "delete":
		c.Op = Delete
	case "bootstrap-insert":
		c.Op = Snapshot
	case "bootstrap-start", "bootstrap-complete":
		return nil, ControlBootstrap, nil
	case "table-create", "table-alter", "table-drop", "database-create", "database-alter", "database-drop":
		return nil, ControlDDL, nil
	default:
		r.fail(errMaxwellType)
	}
	c.Database, c.Table = r.optionalName("database", m.database), r.name("table", m.table)
	c.Row, c.keys = r.row("data", m.data), r
	if seconds, _ := jsonscan.Int(m.ts); seconds > 0 && seconds <= math.MaxInt64/1000 {
		c.Time = seconds * 1000
	}
	return r.result()
}

func (r *maxwell) scanMessage(value []byte) error {
	r.reset(value)
	r.msg = maxwellMessage{}
	if !r.enter("the message") {
		return r.finish()
	}
	for m := &r.msg; r.scan.Member(); {
		switch string(r.scan.Name()) {
		case "database":
			r.keep(&m.database)
		case "table":
			r.keep(&m.table)
		case "type":
			r.keep(&m.kind)
		case "ts":
			r.keep(&m.ts)
		case "data":
			r.keepRow(&m.data)
		case "old":
			r.keep(&m.old)
		case "primary_key_columns", "primaryKeyColumns":
			r.keep(&m.keyColumns)
		case "encrypted":
			r.keep(&m.encrypted)
		default:
			r.scan.Value()
		}
	}
	return r.finish()
}

func (r *maxwell) findKey(row []byte) ([]KeyColumn, KeyState) {
	if !r.listColumns(r.msg.keyColumns) && !r.scanKey() {
		return nil, KeyUnknown
	}
	if state := r.keyState(); state != KeyNamed {
		return nil, state
	}
	// The Kafka key has its names in lower case, which is unambiguous in MySQL.
	// Under underscore_to_camelcase it also keeps underscores that the row has lost.
	for i := range r.columns {
		column := &r.columns[i]
		if column.Value = jsonscan.LookupIn(&r.index, row, column.Name); column.Value == nil && !r.respell(column, row, bytes.EqualFold) {
			r.respell(column, row, equalAsCamelCase)
		}
	}
	return r.columns, KeyNamed
}

// scanKey collects the column names in the Kafka key, and reports whether Maxwell wrote that key.
func (r *maxwell) scanKey() bool {
	r.columns = r.columns[:0]
	r.scan.Reset(r.key)
	if r.scan.Enter(jsonscan.Object) {
		r.skipKeysNames()
		return r.scanHashKey() && r.scan.Finish() == nil
	}
	return r.scan.Enter(jsonscan.Array) && r.scanArrayKey() && r.scan.Finish() == nil
}

// skipKeysNames passes over the database and the table, if the key starts with the message's own.
func (r *maxwell) skipKeysNames() {
	if jsonscan.KindOf(r.msg.database) != jsonscan.String {
		return
	}
	rest := r.scan.Rest()
	for _, part := range [...][]byte{databaseMember, r.msg.database, tableMember, r.msg.table} {
		if !bytes.HasPrefix(rest, part) {
			return
		}
		rest = rest[len(part):]
	}
	r.scan.Skip(len(r.scan.Rest()) - len(rest))
}

var databaseMember, tableMember = []byte(`"database":`), []byte(`,"table":`)

// scanHashKey reads {"database":"d","table":"t","pk.a":1}, or "_uuid" in place of the columns.
func (r *maxwell) scanHashKey() (known bool) {
	for r.scan.Member() {
		if name, ok := bytes.CutPrefix(r.scan.Name(), []byte("pk.")); ok {
			r.addColumn(name)
			known = true
		} else if string(name) == "_uuid" {
			known = true
		}
		r.scan.Value()
	}
	return known
}

// scanArrayKey reads ["d","t",[{"a":1},{"b":2}]].
func (r *maxwell) scanArrayKey() bool {
	s := &r.scan
	for range 2 {
		if !s.Element() || jsonscan.KindOf(s.Value()) != jsonscan.String {
			return false
		}
	}
	if !s.Element() || !s.Enter(jsonscan.Array) {
		return false
	}
	for s.Element() {
		if !s.Enter(jsonscan.Object) {
			return false
		}
		for s.Member() {
			r.addColumn(s.Name())
			s.Value()
		}
	}
	return !s.Element()
}

// respell gives column the name and value of the first member of row that matches it.
func (r *maxwell) respell(column *KeyColumn, row []byte, match func(inKey, inRow []byte) bool) bool {
	for token, value := range r.index.Members(row) {
		mark := len(r.text)
		if name := jsonscan.Text(token, &r.text); match(column.Name, name) {
			column.Name, column.Value = name, value
			return true
		}
		r.text = r.text[:mark]
	}
	return false
}

// equalAsCamelCase compares two names without regard to case or to inKey's underscores.
func equalAsCamelCase(inKey, inRow []byte) bool {
	for len(inKey) > 0 {
		k, size := utf8.DecodeRune(inKey)
		if inKey = inKey[size:]; k == '_' {
			continue
		}
		r, size := utf8.DecodeRune(inRow)
		if inRow = inRow[size:]; size == 0 || unicode.ToLower(k) != unicode.ToLower(r) {
			return false
		}
	}
	return len(inRow) == 0
}
