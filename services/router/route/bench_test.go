package route

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/shunt-cdc/shunt/services/internal/demo/shop"
	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
	"github.com/shunt-cdc/shunt/services/internal/wire"
)

const (
	inputRecords = 1800 // About 1 MiB of Maxwell's messages.
	splitRoutes  = `
- {name: facts, tables_from: F, kafka: {topic: "DWD_{TABLE}_{OP}"}}
- {name: dimensions, tables_from: D, redis: {key: "DIM:{TABLE}:{pk}"}}`
)

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // The call cannot fail for the own process.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// measure routes the records in inputs and encodes the writes, and reports the cost in CPU time.
func (h *harness) measure(timer *testing.B, records []record) {
	var inputs []*Input
	for i := 0; i < len(records); i += inputRecords {
		inputs = append(inputs, inputOf(records[i:i+inputRecords]))
	}
	var encoded []byte
	var destinations wire.DestinationEncoder
	split := func(input *Input) {
		err := h.Split(h.Context(), input, h.state, func(p Batch) (err error) {
			destinations.Encode(p.Writes)
			encoded, err = proto.MarshalOptions{}.MarshalAppend(encoded[:0], p.Writes)
			wire.Release(p.Data)
			return err
		})
		if err != nil {
			h.Fatal(err)
		}
	}
	split(inputOf(records))
	if stats := h.stats.Snapshot(); len(stats.DeadLetters)+len(stats.Unrouted) > 0 {
		h.Fatal(stats.DeadLetters, stats.Unrouted)
	}
	n, bytes, start := 0, 0, cpuTime()
	for ; timer.Loop(); n++ {
		split(inputs[n%len(inputs)])
		bytes += inputs[n%len(inputs)].Bytes
	}
	seconds := (cpuTime() - start).Seconds()
	timer.ReportMetric(float64(n*inputRecords)/seconds, "records/cpu-s")
	timer.ReportMetric(float64(bytes)/1e6/seconds, "MB/cpu-s")
}

// shopRecords writes shop traffic in some format, and fills the sets F and D.
func (h *harness) shopRecords(tables, n int, write func(shop.Message) record) (records []record) {
	g := shop.New(shop.Options{Tables: tables})
	for set, names := range map[string][]string{"F": g.FactTables(), "D": g.DimensionTables()} {
		h.state.sets[set] = map[string]bool{}
		for _, name := range names {
			h.state.sets[set][name] = true
		}
	}
	for range n {
		records = append(records, write(g.Next()))
	}
	return records
}

func asMaxwell(m shop.Message) record { return record{"maxwell", string(m.Key), string(m.Value)} }

func asCanal(m shop.Message) record {
	var row, types, codes []string
	for name, value := range jsonscan.Members(m.Row) {
		row = append(row, fmt.Sprintf("%s:%s", name, jsonscan.AppendQuoted(nil, jsonscan.AppendText(nil, value))))
		types, codes = append(types, string(name)+`:"varchar(20)"`), append(codes, string(name)+":12")
	}
	return record{"canal", "", fmt.Sprintf(`{"data":[{%s}],"database":"shop","es":1700000000000,"gtid":"","id":1,"isDdl":false,"mysqlType":{%s},"old":null,"pkNames":["id"],"sql":"","sqlType":{%s},"table":%q,"ts":1700000000000,"type":%q}`,
		strings.Join(row, ","), strings.Join(types, ","), strings.Join(codes, ","), m.Table, strings.ToUpper(m.Op))}
}

func asDebezium(m shop.Message) record {
	op, before, after := "c", "null", string(m.Row)
	switch m.Op {
	case "update":
		op, before = "u", after
	case "delete":
		op, before, after = "d", after, before
	}
	return record{"pg.shop", fmt.Sprintf(`{"id":%d}`, m.ID), fmt.Sprintf(`{"before":%s,"after":%s,"source":{"version":"3.0.0.Final","connector":"mysql","name":"shop","ts_ms":1700000000000,"snapshot":"false","db":"shop","sequence":null,"table":%q,"server_id":1,"gtid":null,"file":"binlog.000003","pos":484,"row":0,"thread":7,"query":null},"transaction":null,"op":%q,"ts_ms":1700000000000}`,
		before, after, m.Table, op)}
}

func BenchmarkFormat(b *testing.B) {
	for name, write := range map[string]func(shop.Message) record{"maxwell": asMaxwell, "canal": asCanal, "debezium": asDebezium} {
		b.Run(name, func(b *testing.B) {
			h := newHarness(b, splitRoutes)
			h.measure(b, h.shopRecords(6, 10*inputRecords, write))
		})
	}
}

// BenchmarkFeature adds one field at a time to a route that takes every table.
func BenchmarkFeature(b *testing.B) {
	const out = `kafka: {topic: "DWD_{TABLE}_{OP}"}`
	for _, feature := range [][2]string{
		{"none", out},
		{"when-equal", `when: row.id != 0, ` + out},
		{"when-computed", `when: row.id * 2 + row.version >= 0, ` + out},
		{"select", `select: {id: row.id, v: row.version, text: row.remark}, ` + out},
		{"add-drop", `add: {at: ts}, drop: [version], ` + out},
		{"mask-stars", `mask: {remark: {keep_last: 4}}, ` + out},
		{"mask-hash", `mask: {remark: {hash_key: k}}, ` + out},
		{"key-headers", `kafka: {topic: T, key: "{row.id}", headers: {v: "{row.version}"}}`},
		{"redis-ttl", `redis: {key: "K:{table}:{pk}", ttl: 1h}`},
	} {
		for _, rowBytes := range []int{600, 16_000} {
			b.Run(fmt.Sprintf("%s/%d", feature[0], rowBytes), func(b *testing.B) {
				g, records := shop.New(shop.Options{RowBytes: rowBytes}), make([]record, inputRecords)
				for i := range records {
					records[i] = asMaxwell(g.Next())
				}
				newHarness(b, "- {name: r, "+feature[1]+"}").measure(b, records)
			})
		}
	}
}

// BenchmarkWidth spreads the records evenly over the tables, which is the worst case.
func BenchmarkWidth(b *testing.B) {
	for _, width := range []struct{ tables, routes int }{{4, 2}, {1000, 200}} {
		b.Run(fmt.Sprintf("%d-tables-%d-routes", width.tables, width.routes), func(b *testing.B) {
			g, routes := shop.New(shop.Options{Tables: width.tables}), ""
			for output, tables := range map[string][]string{`kafka: {topic: "DWD_{TABLE}_{OP}"}`: g.FactTables(), `redis: {key: "DIM:{TABLE}:{pk}"}`: g.DimensionTables()} {
				for i, n := 0, width.routes/2; i < n; i++ {
					routes += fmt.Sprintf("- {name: %s%d, tables: [%s], %s}\n", output[:5], i, strings.Join(tables[i*len(tables)/n:(i+1)*len(tables)/n], ","), output)
				}
			}
			h := newHarness(b, routes)
			h.measure(b, h.shopRecords(width.tables, 10*inputRecords, asMaxwell))
		})
	}
}

func logSplit(t testing.TB) (*harness, []record) {
	text, err := os.ReadFile("../../../deploy/examples/log-split.yaml")
	if err != nil {
		t.Fatal(err)
	}
	_, shapes, _ := strings.Cut(string(text), "format: json}\n")
	h := newHarnessForFile(t, strings.TrimSuffix(preamble, "routes:\n")+shapes)
	records := make([]record, inputRecords)
	for i := range records {
		// Of ten records, one is a start and nine are pages, with 0 to 8 displays and 0 or 1 actions.
		body := `"start":{"entry":"icon","loading_time":12345,"open_ad_id":4,"open_ad_ms":5000,"open_ad_skip_ms":0}`
		if i%10 < 9 {
			displays := strings.Repeat(`,{"display_type":"promotion","item":"27","item_type":"sku_id","order":3,"pos_id":2}`, i%10)
			actions := strings.Repeat(`{"action_id":"cart_add","item":"27","item_type":"sku_id","ts":1700000000500}`, i%2)
			body = fmt.Sprintf(`"actions":[%s],"displays":[%s],"page":{"during_time":15123,"item":"27","item_type":"sku_id","last_page_id":"home","page_id":"good_detail","source_type":"query"}`, actions, strings.TrimPrefix(displays, ","))
		}
		records[i] = event(fmt.Sprintf(`{"common":{"ar":"110000","ba":"Acme","ch":"web","is_new":"0","md":"Acme 10 Pro","mid":"mid_%d","os":"Android 11.0","uid":"%[1]d","vc":"v2.1.134"},%s,"ts":1700000000000}`, i, body))
	}
	return h, records
}

func BenchmarkLogSplit(b *testing.B) {
	h, records := logSplit(b)
	h.measure(b, records)
}

func TestRoutingAllocatesForEachBatchAndNotForEachRecord(t *testing.T) {
	plain := newHarness(t, splitRoutes)
	shaped, log := logSplit(t)
	for h, records := range map[*harness][]record{plain: plain.shopRecords(6, inputRecords, asMaxwell), shaped: log} {
		input := inputOf(records)
		allocations := testing.AllocsPerRun(5, func() {
			_, out, err := h.splitOneBatch(input)
			if err != nil || len(out) < input.Bytes/3 {
				t.Fatal(err, len(out))
			}
			wire.Release(out)
		})
		if allocations > inputRecords/10 {
			t.Errorf("%v made %v allocations for %d records", h.plan.Names(), allocations, inputRecords)
		}
	}
}
