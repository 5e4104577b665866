package format

import (
	"bytes"
	"errors"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
)

// Debezium is Debezium's change event envelope, as Kafka Connect's JSON converter writes it.
var Debezium = &Descriptor{
	Name:           "debezium",
	HasPlaceholder: true,
	newReader:      newDebeziumReader,
}

var (
	errDebeziumOp   = errors.New("op is not one of c, u, d, r, t and m")
	errDebeziumNoOp = errors.New("the message has no op; if a transform such as ExtractNewRecordState removed the envelope, use format json")
)

// debeziumReader reads messages of one row each. A message is either Debezium's envelope, or the
// envelope inside Kafka Connect's wrapper: {"schema":…,"payload":ENVELOPE}.
//
// This is the only Reader that changes rows. It replaces placeholders with their real values
// (debezium_toast.go), and base64 decimals with JSON numbers (debezium_decimal.go).
type debeziumReader struct {
	baseReader
	key      []byte
	msg      debeziumMessage
	schemas  schemaCache
	decimals decimalWriter
	toast    toastFiller
}

// debeziumMessage holds the tokens of the members that the reader uses. A nil token is an absent
// member.
type debeziumMessage struct {
	schema, payload                 []byte // the wrapper
	before, after, source, op, time []byte
	connector, db, dbSchema, table  []byte // in source
	sourceTime                      []byte
	ddl, status, eventCount         []byte // in messages without an op
	layout                          *decimalLayout
	hasUnknownMember                bool
}

func newDebeziumReader(opts Options) (Reader, error) {
	p, err := newPlaceholder(opts.Placeholder)
	if err != nil {
		return nil, err
	}
	return &debeziumReader{toast: toastFiller{placeholder: p}}, nil
}

func (r *debeziumReader) Read(key, value []byte) ([]Change, string, error) {
	if value == nil {
		return nil, ControlTombstone, nil
	}
	r.reset(value)
	r.key, r.msg = key, debeziumMessage{}
	if r.enterObject("the message") {
		r.scanMembers(true)
	}
	if err := r.finishScan(); err != nil {
		return nil, "", err
	}
	m := &r.msg
	if m.op == nil {
		if control := m.controlKind(); control != "" {
			return nil, control, nil
		}
		return nil, "", errDebeziumNoOp
	}
	r.requiredObject("source", m.source)
	c := r.startChange()
	switch string(r.requiredText("op", m.op)) {
	case "c":
		c.Op, c.Row = Insert, r.requiredObject("after", m.after)
	case "r":
		c.Op, c.Row = Snapshot, r.requiredObject("after", m.after)
	case "u":
		c.Op, c.Row, c.Old = Update, r.requiredObject("after", m.after), r.optionalObject("before", m.before)
	case "d":
		c.Op, c.Row = Delete, r.requiredObject("before", m.before)
	case "t":
		c.Op = Truncate
	case "m":
		if r.err == nil {
			return nil, ControlMessage, nil
		}
	default:
		r.fail(errDebeziumOp)
	}
	r.setSourceFields(c)
	if r.err == nil && c.Row != nil {
		r.fillToast(c)
		r.rewriteDecimals(c)
	}
	return r.result()
}

// controlKind returns the Control constant for a message without an op, or "" if the message is not
// a control message. The checks are strict: a row whose envelope was removed by a transform must
// become an error. If it were taken for a control message, it would be dropped silently.
func (m *debeziumMessage) controlKind() string {
	if m.ddl != nil && jsonscan.KindOf(m.source) == jsonscan.Object {
		return ControlDDL
	}
	if m.eventCount != nil && (jsonscan.Equal(m.status, "BEGIN") || jsonscan.Equal(m.status, "END")) {
		return ControlTransaction
	}
	switch {
	case m.hasUnknownMember, m.before != nil, m.after != nil, m.source != nil,
		m.ddl != nil, m.status != nil, m.eventCount != nil:
		return ""
	case m.time != nil:
		return ControlHeartbeat
	case m.schema != nil && jsonscan.KindOf(m.payload) == jsonscan.Null:
		return ControlTombstone
	}
	return ""
}

// setSourceFields sets the change's names and time from the envelope's source member.
func (r *debeziumReader) setSourceFields(c *Change) {
	m := &r.msg
	c.Database, c.Schema = r.optionalText("source.db", m.db), r.optionalText("source.schema", m.dbSchema)
	c.Table, c.keys = r.requiredText("source.table", m.table), r
	// Some snapshots have no database time. The connector's own time is then the closest value.
	if c.Time, _ = jsonscan.Int(m.sourceTime); c.Time == 0 {
		c.Time, _ = jsonscan.Int(m.time)
	}
}

// fillToast replaces the placeholders in the change's row with real values where possible, and
// lists the remaining columns in c.Unavailable.
func (r *debeziumReader) fillToast(c *Change) {
	m := &r.msg
	if c.Op != Insert && c.Op != Update {
		return
	}
	// These connectors always send whole rows, so a value that looks like the placeholder is real
	// data.
	if jsonscan.Equal(m.connector, "mysql") || jsonscan.Equal(m.connector, "mariadb") {
		return
	}
	if r.hasPlaceholder() {
		c.Row, c.Unavailable = r.toast.fill(c.Row, c.Old)
	}
}

// rewriteDecimals replaces the base64 decimals in c.Row and c.Old with JSON numbers. It needs a
// schema to find them.
func (r *debeziumReader) rewriteDecimals(c *Change) {
	before, after := r.msg.layout.member("before"), r.msg.layout.member("after")
	if jsonscan.KindOf(r.msg.schema) != jsonscan.Object && bytes.Contains(r.key, []byte(`"payload"`)) {
		// Kafka Connect has separate converters for key and value. If only the key has a schema,
		// the decimals in the key's columns can still be rewritten.
		before, _ = r.scanKey()
		after = before
	}
	if c.Op == Delete {
		after = before
	}
	r.decimals.reset()
	c.Row, c.Old = r.decimals.rewriteRow(c.Row, after, r.toast.placeholder), r.decimals.rewriteRow(c.Old, before, r.toast.placeholder)
	if r.decimals.err != nil {
		r.fail(r.decimals.err)
	}
}

// scanMembers reads the members of the object that the scanner has entered. That object is the
// whole message if outermost is true, and otherwise the wrapper's payload.
func (r *debeziumReader) scanMembers(outermost bool) {
	for m := &r.msg; r.scan.Member(); {
		switch name := r.scan.Name(); string(name) {
		case "before":
			r.saveValue(&m.before)
		case "after":
			r.saveIndexedRow(&m.after)
		case "source":
			r.saveContainer(&m.source, jsonscan.Object, r.scanSource)
		case "op":
			r.saveValue(&m.op)
		case "ts_ms":
			r.saveValue(&m.time)
		case "ddl":
			r.saveValue(&m.ddl)
		case "status":
			r.saveValue(&m.status)
		case "event_count":
			r.saveValue(&m.eventCount)
		case "ts_us", "ts_ns":
			r.scan.Value()
		default:
			r.scanWrapperMember(name, outermost)
		}
	}
}

// scanWrapperMember reads a member that scanMembers does not know: the wrapper's schema or payload,
// or an unknown member.
func (r *debeziumReader) scanWrapperMember(name []byte, outermost bool) {
	switch m := &r.msg; {
	case outermost && string(name) == "schema":
		if m.schema != nil {
			r.failDuplicateMember()
		}
		m.schema, m.layout = r.schemas.scan(&r.scan)
	case outermost && string(name) == "payload":
		r.saveContainer(&m.payload, jsonscan.Object, func() { r.scanMembers(false) })
	default:
		m.hasUnknownMember = true
		r.scan.Value()
	}
}

// hasPlaceholder reports whether any column of the new row holds the placeholder.
func (r *debeziumReader) hasPlaceholder() bool {
	for _, value := range r.index.Members(r.msg.after) {
		if r.toast.placeholder.matches(value) {
			return true
		}
	}
	return false
}

func (r *debeziumReader) scanSource() {
	for m := &r.msg; r.scan.Member(); {
		switch string(r.scan.Name()) {
		case "connector":
			r.saveValue(&m.connector)
		case "db":
			r.saveValue(&m.db)
		case "schema":
			r.saveValue(&m.dbSchema)
		case "table":
			r.saveValue(&m.table)
		case "ts_ms":
			r.saveValue(&m.sourceTime)
		default:
			r.scan.Value()
		}
	}
}

func (r *debeziumReader) findKey(row []byte) ([]KeyColumn, KeyState) {
	if r.key == nil {
		return nil, KeyNone
	}
	if _, known := r.scanKey(); !known {
		return nil, KeyUnknown
	}
	return r.lookUpKeyValues(row)
}

// scanKey collects the column names in the Kafka key. If the key has a wrapper with a schema,
// scanKey also returns the layout of the key's decimals. known is false if the key cannot be read.
func (r *debeziumReader) scanKey() (_ *decimalLayout, known bool) {
	var (
		schema, payload []byte
		decimals        *decimalLayout
	)
	r.keyColumns = r.keyColumns[:0]
	r.scan.Reset(r.key)
	if !r.scan.Enter(jsonscan.Object) {
		return nil, false
	}
	for r.scan.Member() {
		r.addKeyField(r.scan.Name())
		switch string(r.scan.Name()) {
		case "schema":
			schema, decimals = r.schemas.scan(&r.scan)
		case "payload":
			payload = r.scan.Value()
		default:
			r.scan.Value()
		}
	}
	if r.scan.Finish() != nil {
		return nil, false
	}
	// The key is a wrapper only if it has just the members schema and payload, and schema is an
	// object or null. This tells a wrapper from a key whose two columns happen to have those names.
	if len(r.keyColumns) != 2 || payload == nil || jsonscan.KindOf(schema) != jsonscan.Object && string(schema) != "null" {
		return nil, true
	}
	r.keyColumns = r.keyColumns[:0]
	if jsonscan.KindOf(payload) != jsonscan.Object {
		return nil, isNullOrAbsent(payload)
	}
	for name := range jsonscan.Members(payload) {
		r.addKeyField(jsonscan.Text(name, &r.textBuffer))
	}
	return decimals, true
}

// addKeyField adds a field of the Kafka key to the key's columns. It leaves out the field that
// Debezium's topic routing transform adds to keys, because that field is not a column.
func (r *debeziumReader) addKeyField(name []byte) {
	if string(name) != "__dbz__physicalTableIdentifier" {
		r.addKeyName(name)
	}
}
