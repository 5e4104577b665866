package format

import (
	"errors"
	"fmt"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
)

// Canal is the flat JSON format of Canal.
var Canal = &Descriptor{
	Name:      "canal",
	newReader: func(Options) (Reader, error) { return &canalReader{}, nil },
}

var (
	errCanalType   = errors.New("type is not one that Canal writes; is the source's format right?")
	errCanalNoRows = errors.New("the change carries no rows; MySQL needs binlog_format=ROW")
)

// canalReader reads messages of many rows each. All rows of a message have the same table and
// operation.
type canalReader struct {
	baseReader
	msg               canalMessage
	dataRows, oldRows [][]byte
}

// canalMessage holds the tokens of the members that the reader uses. A nil token is an absent
// member.
type canalMessage struct {
	database, table, kind, es, isDDL, pkNames, data, old []byte

	// pkNames is parsed once for all rows. keyRead is true once it has been parsed, and keyKnown is
	// true if it was a list of names.
	keyRead, keyKnown bool
}

func (r *canalReader) Read(_, value []byte) ([]Change, string, error) {
	if value == nil {
		return nil, ControlTombstone, nil
	}
	if err := r.scanMessage(value); err != nil {
		return nil, "", err
	}
	m := &r.msg
	c := r.startChange()
	switch string(r.requiredText("type", m.kind)) {
	case "INSERT":
		c.Op = Insert
	case "UPDATE":
		c.Op = Update
	case "DELETE":
		c.Op = Delete
	case "TRUNCATE":
		c.Op = Truncate
	case "CREATE", "ALTER", "ERASE", "RENAME", "CINDEX", "DINDEX":
		return nil, ControlDDL, nil
	case "QUERY":
		if string(m.isDDL) == "true" {
			return nil, ControlDDL, nil
		}
		return nil, ControlQuery, nil
	case "XACOMMIT", "XAROLLBACK", "GTID":
		return nil, ControlTransaction, nil
	case "MHEARTBEAT":
		return nil, ControlHeartbeat, nil
	default:
		r.fail(errCanalType)
	}
	c.Database, c.Table = r.optionalText("database", m.database), r.requiredText("table", m.table)
	c.Time, _ = jsonscan.Int(m.es)
	c.Textual, c.keys = true, r
	if c.Op != Truncate {
		r.expandRows()
	}
	return r.result()
}

// maxCanalRows limits the memory that one message can use. A Change takes far more bytes than the
// shortest possible row.
const maxCanalRows = 1_000_000

// expandRows makes one change for each row of the message. Each is a copy of r.changes[0], with its
// own Row and Old.
func (r *canalReader) expandRows() {
	hasOld := r.changes[0].Op == Update && !isNullOrAbsent(r.msg.old)
	switch {
	case jsonscan.KindOf(r.msg.data) != jsonscan.Array && !isNullOrAbsent(r.msg.data):
		r.fail(wrongKindError("data", r.msg.data, jsonscan.Array))
	case len(r.dataRows) > maxCanalRows:
		r.fail(fmt.Errorf("data has more than %d rows", maxCanalRows))
	case len(r.dataRows) == 0:
		r.fail(errCanalNoRows)
	case hasOld && jsonscan.KindOf(r.msg.old) != jsonscan.Array:
		r.fail(wrongKindError("old", r.msg.old, jsonscan.Array))
	case hasOld && len(r.oldRows) != len(r.dataRows):
		r.fail(fmt.Errorf("data has %d rows but old has %d", len(r.dataRows), len(r.oldRows)))
	}
	for i := 0; i < len(r.dataRows) && r.err == nil; i++ {
		if i > 0 {
			r.changes = append(r.changes, r.changes[0])
		}
		r.changes[i].Row = r.requiredObject("a row of data", r.dataRows[i])
		if hasOld {
			r.changes[i].Old = r.optionalObject("a row of old", r.oldRows[i])
		}
	}
}

func (r *canalReader) scanMessage(value []byte) error {
	r.reset(value)
	r.msg, r.dataRows, r.oldRows = canalMessage{}, r.dataRows[:0], r.oldRows[:0]
	if !r.enterObject("the message") {
		return r.finishScan()
	}
	for m := &r.msg; r.scan.Member(); {
		switch string(r.scan.Name()) {
		case "data":
			r.saveRows(&m.data, &r.dataRows, func() []byte { return r.scan.IndexedValue(&r.index) })
		case "old":
			r.saveRows(&m.old, &r.oldRows, r.scan.Value)
		case "database":
			r.saveValue(&m.database)
		case "table":
			r.saveValue(&m.table)
		case "type":
			r.saveValue(&m.kind)
		case "es":
			r.saveValue(&m.es)
		case "isDdl":
			r.saveValue(&m.isDDL)
		case "pkNames":
			r.saveValue(&m.pkNames)
		default:
			r.scan.Value()
		}
	}
	return r.finishScan()
}

// saveRows is like saveValue. If the value is an array, it also reads each element with next and
// appends it to *rows. It keeps at most maxCanalRows+1 rows, which is enough to detect too many.
func (r *canalReader) saveRows(token *[]byte, rows *[][]byte, next func() []byte) {
	r.saveContainer(token, jsonscan.Array, func() {
		for r.scan.Element() {
			if row := next(); len(*rows) <= maxCanalRows {
				*rows = append(*rows, row)
			}
		}
	})
}

func (r *canalReader) findKey(row []byte) ([]KeyColumn, KeyState) {
	m := &r.msg
	if jsonscan.KindOf(m.pkNames) == jsonscan.Null {
		return nil, KeyNone
	}
	if !m.keyRead {
		m.keyRead, m.keyKnown = true, r.collectKeyNames(m.pkNames)
	}
	if !m.keyKnown {
		return nil, KeyUnknown
	}
	return r.lookUpKeyValues(row)
}
