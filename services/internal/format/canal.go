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

// canal reads Canal's flat JSON: many rows per message, all of one table and operation.
type canal struct {
	envelope
	msg       canalMessage
	data, old [][]byte
}

// canalMessage holds the tokens of the members that matter.
type canalMessage struct {
	database, table, kind, es, isDDL, pkNames, data, old []byte

	keyRead, keyKnown bool // pkNames is read once for all rows
}

func (r *canal) Read(_, value []byte) ([]Change, string, error) {
	if value == nil {
		return nil, ControlTombstone, nil
	}
	if err := r.scanMessage(value); err != nil {
		return nil, "", err
	}
	m := &r.msg
	c := r.only()
	switch string(r.name("type", m.kind)) {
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
	c.Database, c.Table = r.optionalName("database", m.database), r.name("table", m.table)
	c.Time, _ = jsonscan.Int(m.es)
	c.Textual, c.keys = true, r
	if c.Op != Truncate {
		r.spread()
	}
	return r.result()
}

// maxCanalRows bounds a message's memory, since a change takes far more than the shortest row.
const maxCanalRows = 1_000_000

// spread repeats the one change so far for each row of the message.
func (r *canal) spread() {
	paired := r.changes[0].Op == Update && !isNothing(r.msg.old)
	switch {
	case jsonscan.KindOf(r.msg.data) != jsonscan.Array && !isNothing(r.msg.data):
		r.fail(wrongKind("data", r.msg.data, jsonscan.Array))
	case len(r.data) > maxCanalRows:
		r.fail(fmt.Errorf("data has more than %d rows", maxCanalRows))
	case len(r.data) == 0:
		r.fail(errCanalNoRows)
	case paired && jsonscan.KindOf(r.msg.old) != jsonscan.Array:
		r.fail(wrongKind("old", r.msg.old, jsonscan.Array))
	case paired && len(r.old) != len(r.data):
		r.fail(fmt.Errorf("data has %d rows but old has %d", len(r.data), len(r.old)))
	}
	for i := 0; i < len(r.data) && r.problem == nil; i++ {
		if i > 0 {
			r.changes = append(r.changes, r.changes[0])
		}
		r.changes[i].Row = r.row("a row of data", r.data[i])
		if paired {
			r.changes[i].Old = r.optionalRow("a row of old", r.old[i])
		}
	}
}

func (r *canal) scanMessage(value []byte) error {
	r.reset(value)
	r.msg, r.data, r.old = canalMessage{}, r.data[:0], r.old[:0]
	if !r.enter("the message") {
		return r.finish()
	}
	for m := &r.msg; r.scan.Member(); {
		switch string(r.scan.Name()) {
		case "data":
			r.keepRows(&m.data, &r.data, func() []byte { return r.scan.IndexedValue(&r.index) })
		case "old":
			r.keepRows(&m.old, &r.old, r.scan.Value)
		case "database":
			r.keep(&m.database)
		case "table":
			r.keep(&m.table)
		case "type":
			r.keep(&m.kind)
		case "es":
			r.keep(&m.es)
		case "isDdl":
			r.keep(&m.isDDL)
		case "pkNames":
			r.keep(&m.pkNames)
		default:
			r.scan.Value()
		}
	}
	return r.finish()
}

// keepRows is keep that also splits an array.
func (r *canal) keepRows(token *[]byte, rows *[][]byte, next func() []byte) {
	r.keepOpened(token, jsonscan.Array, func() {
		for r.scan.Element() {
			if row := next(); len(*rows) <= maxCanalRows {
				*rows = append(*rows, row)
			}
		}
	})
}

func (r *canal) findKey(row []byte) ([]KeyColumn, KeyState) {
	m := &r.msg
	if jsonscan.KindOf(m.pkNames) == jsonscan.Null {
		return nil, KeyNone
	}
	if !m.keyRead {
		m.keyRead, m.keyKnown = true, r.listColumns(m.pkNames)
	}
	if !m.keyKnown {
		return nil, KeyUnknown
	}
	return r.exactKey(row)
}
