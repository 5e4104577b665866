package format

import (
	"errors"
	"fmt"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
)

var (
	errCanalType   = errors.New("type is not one that Canal writes; is the source's format right?")
	errCanalNoRows = errors.New("the change carries no rows; MySQL needs binlog_format=ROW")
)

// canalReader reads Canal's flat JSON: many rows per message, all of one table and operation.
type canalReader struct {
	baseReader
	msg               canalMessage
	dataRows, oldRows [][]byte
}

// canalMessage holds the tokens of the members that matter.
type canalMessage struct {
	database, table, kind, es, isDDL, pkNames, data, old []byte

	keyRead, keyKnown bool // pkNames is read once for all rows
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

// maxCanalRows bounds a message's memory, since a change takes far more than the shortest row.
const maxCanalRows = 1_000_000

// expandRows repeats the one change so far for each row of the message.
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

// saveRows is keep that also splits an array.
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
