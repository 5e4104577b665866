package workload

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
)

// A vehicle fleet's tables, from the busiest down. No route takes the audit trail.
var (
	fleetTables     = []string{"position", "engine_reading", "vehicle", "audit_trail", "trip", "fuel_stop", "driver", "toll", "repair"}
	fleetFacts      = []string{"position", "engine_reading", "trip", "fuel_stop", "toll", "repair"}
	fleetDimensions = []string{"vehicle", "driver"}
)

// fleet generates traffic that differs from the shop's, to show whether a speed holds only on
// familiar data. It has wide rows of short numbers and nulls, nested JSON, text full of escapes,
// bytes that don't compress, and UUIDs as keys. Its tables are skewed and come in bursts. It
// also has snapshot rows, a table that no route takes, and Maxwell's optional members.
func fleet(d *Data, n int) {
	d.FactTables, d.DimensionTables = fleetFacts, fleetDimensions
	r := rand.New(rand.NewPCG(7, 7))
	skew := rand.NewZipf(r, 1.2, 1, uint64(len(fleetTables)-1))
	for xid := 1; len(d.Messages) < n; xid++ {
		table := fleetTables[skew.Uint64()]
		dimension := table == "vehicle" || table == "driver"
		kind, op := fleetOp(r)
		for i := range min(1+r.IntN(30), n-len(d.Messages)) {
			number := r.Uint64()
			if dimension {
				number %= 20_000
			}
			id := uuid(number)
			v := fmt.Appendf(nil, `{"database":"fleet_eu","table":%q,"type":%q,"ts":%d,"xid":%d,"xoffset":%d,"position":"mysql-bin.000017:%d","server_id":3,"primary_key_columns":["id"],"data":`,
				table, kind, 1_790_000_000+xid/50, xid, i, 900*len(d.Messages))
			start := len(v)
			v = appendFleetRow(v, r, id)
			end := len(v)
			if op == "U" {
				v = fmt.Appendf(v, `,"old":{"odometer":%d,"note":null}`, r.IntN(900_000))
			}
			m := Message{Key: fmt.Appendf(nil, `{"database":"fleet_eu","table":%q,"pk.id":%q}`, table, id), Value: append(v, '}')}
			if table == "audit_trail" {
				d.Messages = append(d.Messages, m)
			} else {
				d.addChange(m, table, op, id, m.Value[start:end], dimension)
			}
		}
	}
}

func fleetOp(r *rand.Rand) (kind, op string) {
	switch n := r.IntN(10); {
	case n < 1:
		return "delete", "D"
	case n < 2:
		return "bootstrap-insert", "I"
	case n < 7:
		return "update", "U"
	}
	return "insert", "I"
}

func uuid(number uint64) string {
	r := rand.NewPCG(number, 1)
	s := fmt.Sprintf("%016x%016x", r.Uint64(), r.Uint64())
	return strings.Join([]string{s[:8], s[8:12], s[12:16], s[16:20], s[20:]}, "-")
}

var fleetNotes = []string{
	`null`, `"Stau auf der A7\r\n\tUmleitung über Göttingen"`, `"log: C:\\units\\rear\\\"door\".txt"`,
	`"{\"code\":\"P0420\",\"seen\":[1,2]}"`, `"задержка на границе \u2014 2 ч"`,
}

func appendFleetRow(v []byte, r *rand.Rand, id string) []byte {
	v = fmt.Appendf(v, `{"odometer":%d,"lat":%.6f,"lon":%.6f`, r.IntN(900_000), 45+10*r.Float64(), -5+25*r.Float64())
	for sensor := range 10 + r.IntN(30) {
		v = append(strconv.AppendInt(append(v, `,"s`...), int64(sensor), 10), `":`...)
		switch r.IntN(5) {
		case 0:
			v = append(v, "null"...)
		case 1:
			v = strconv.AppendFloat(v, r.NormFloat64(), 'E', 3, 64)
		default:
			v = strconv.AppendInt(v, r.Int64N(2000)-200, 10)
		}
	}
	var frame []byte
	for range 2 + r.IntN(10) {
		frame = binary.LittleEndian.AppendUint64(frame, r.Uint64())
	}
	// The members id and table inside unit must not be mistaken for the row's id and table.
	return fmt.Appendf(v, `,"unit":{"id":%d,"table":"x","flags":[true,false],"fence":[[%d,%d],[]]},"note":%s,"frame":%q,"id":%q}`,
		r.IntN(500), r.IntN(90), r.IntN(90), fleetNotes[r.IntN(len(fleetNotes))], base64.StdEncoding.EncodeToString(frame), id)
}
