package format

import (
	"bytes"
	"errors"
	"math"
	"unicode"
	"unicode/utf8"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
)

// Maxwell is the JSON format of Maxwell's daemon.
var Maxwell = &Descriptor{
	Name:           "maxwell",
	bootstrapTable: &tableName{database: "maxwell", table: "bootstrap"},
	newReader:      func(Options) (Reader, error) { return &maxwellReader{}, nil },
}

var (
	errMaxwellType      = errors.New("type is not one that Maxwell writes; is the source's format right?")
	errMaxwellEncrypted = errors.New("the row is encrypted; run Maxwell with encrypt=none")
)

// maxwellReader reads messages of one row each. The primary key's columns are named in the
// message's primary_key_columns, or else in the Kafka key.
type maxwellReader struct {
	baseReader
	key []byte
	msg maxwellMessage
}

// maxwellMessage holds the tokens of the members that the reader uses. A nil token is an absent
// member.
type maxwellMessage struct {
	database, table, kind, ts, data, old, keyColumns, encrypted []byte
}

func (r *maxwellReader) Read(key, value []byte) ([]Change, string, error) {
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
	c := r.startChange()
	switch string(r.requiredText("type", m.kind)) {
	case "insert":
		c.Op = Insert
	case "update":
		c.Op, c.Old = Update, r.optionalObject("old", m.old)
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
	c.Database, c.Table = r.optionalText("database", m.database), r.requiredText("table", m.table)
	c.Row, c.keys = r.requiredObject("data", m.data), r
	if seconds, _ := jsonscan.Int(m.ts); seconds > 0 && seconds <= math.MaxInt64/1000 {
		c.Time = seconds * 1000
	}
	return r.result()
}

func (r *maxwellReader) scanMessage(value []byte) error {
	r.reset(value)
	r.msg = maxwellMessage{}
	if !r.enterObject("the message") {
		return r.finishScan()
	}
	for m := &r.msg; r.scan.Member(); {
		switch string(r.scan.Name()) {
		case "database":
			r.saveValue(&m.database)
		case "table":
			r.saveValue(&m.table)
		case "type":
			r.saveValue(&m.kind)
		case "ts":
			r.saveValue(&m.ts)
		case "data":
			r.saveIndexedRow(&m.data)
		case "old":
			r.saveValue(&m.old)
		case "primary_key_columns", "primaryKeyColumns":
			r.saveValue(&m.keyColumns)
		case "encrypted":
			r.saveValue(&m.encrypted)
		default:
			r.scan.Value()
		}
	}
	return r.finishScan()
}

func (r *maxwellReader) findKey(row []byte) ([]KeyColumn, KeyState) {
	if !r.collectKeyNames(r.msg.keyColumns) && !r.scanKey() {
		return nil, KeyUnknown
	}
	if state := r.keyState(); state != KeyNamed {
		return nil, state
	}
	// Maxwell writes the names in the Kafka key in lower case. Ignoring case is safe, because
	// MySQL's column names cannot differ only by case. With Maxwell's underscore_to_camelcase, the
	// Kafka key also keeps the underscores that were removed from the row's names.
	for i := range r.keyColumns {
		column := &r.keyColumns[i]
		if column.Value = jsonscan.LookupIn(&r.index, row, column.Name); column.Value == nil && !r.matchRowColumn(column, row, bytes.EqualFold) {
			r.matchRowColumn(column, row, equalAsCamelCase)
		}
	}
	return r.keyColumns, KeyNamed
}

// scanKey collects the column names in the Kafka key. It returns false if the key has neither of
// Maxwell's two key formats, hash and array.
func (r *maxwellReader) scanKey() bool {
	r.keyColumns = r.keyColumns[:0]
	r.scan.Reset(r.key)
	if r.scan.Enter(jsonscan.Object) {
		r.skipDatabaseAndTable()
		return r.scanHashKey() && r.scan.Finish() == nil
	}
	return r.scan.Enter(jsonscan.Array) && r.scanArrayKey() && r.scan.Finish() == nil
}

// skipDatabaseAndTable saves time by skipping the first two members of a hash key. It does so only
// if they have the same bytes as the message's database and table, which are already validated.
func (r *maxwellReader) skipDatabaseAndTable() {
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

// scanHashKey reads a key such as {"database":"d","table":"t","pk.a":1}. For a table without a
// primary key, Maxwell writes a member "_uuid" instead of the "pk." members.
func (r *maxwellReader) scanHashKey() (known bool) {
	for r.scan.Member() {
		if name, ok := bytes.CutPrefix(r.scan.Name(), []byte("pk.")); ok {
			r.addKeyName(name)
			known = true
		} else if string(name) == "_uuid" {
			known = true
		}
		r.scan.Value()
	}
	return known
}

// scanArrayKey reads a key such as ["d","t",[{"a":1},{"b":2}]].
func (r *maxwellReader) scanArrayKey() bool {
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
			r.addKeyName(s.Name())
			s.Value()
		}
	}
	return !s.Element()
}

// matchRowColumn finds the first member of row whose name matches the column's name, and copies
// that member's name and value to column. It returns false if no member matches.
func (r *maxwellReader) matchRowColumn(column *KeyColumn, row []byte, match func(inKey, inRow []byte) bool) bool {
	for token, value := range r.index.Members(row) {
		bufferLen := len(r.textBuffer)
		if name := jsonscan.Text(token, &r.textBuffer); match(column.Name, name) {
			column.Name, column.Value = name, value
			return true
		}
		r.textBuffer = r.textBuffer[:bufferLen]
	}
	return false
}

// equalAsCamelCase compares two names. It ignores case, and ignores the underscores in inKey.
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
