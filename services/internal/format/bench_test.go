package format

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

type record struct{ key, value []byte }

// orderRow returns one invented row. The lengths of its values vary, so that the CPU's branch
// predictor cannot memorise the workload.
func orderRow(rng *rand.Rand, id int, number, money func(int) string) string {
	n := func(digits int) string { return number(1 + rng.IntN(9<<(3*rng.IntN(digits)))) }
	return fmt.Sprintf(`{"id":%s,"consignee":"%s","consignee_tel":"13%09d","total_amount":%s,"order_status":"100%d",`+
		`"user_id":%s,"payment_way":null,"delivery_address":"%s","order_comment":"%s","out_trade_no":"%d",`+
		`"create_time":"2026-01-01 10:%02d:00","operate_time":null,"province_id":%s,"feight_fee":%s}`,
		number(id), strings.Repeat("王", 2+rng.IntN(2)), rng.IntN(1e9), money(128+rng.IntN(30000)), rng.IntN(6),
		n(6), strings.Repeat("大街", 2+rng.IntN(5)), strings.Repeat("note ", rng.IntN(12)), rng.Int64N(1e15),
		rng.IntN(60), n(2), money(128+rng.IntN(2000)))
}

func bareInt(n int) string     { return fmt.Sprint(n) }
func quotedInt(n int) string   { return fmt.Sprintf(`"%d"`, n) }
func cents(n int) string       { return fmt.Sprintf("%d.%02d", n/100, n%100) }
func quotedCents(n int) string { return `"` + cents(n) + `"` }
func base64Cents(n int) string {
	return `"` + base64.StdEncoding.EncodeToString([]byte{byte(n >> 8), byte(n)}) + `"`
}

var orderColumns = strings.Fields(`id consignee consignee_tel total_amount order_status user_id payment_way
	delivery_address order_comment out_trade_no create_time operate_time province_id feight_fee`)

// eachColumn formats the name of each column, and joins the results with commas.
func eachColumn(format string) string {
	var parts []string
	for _, name := range orderColumns {
		parts = append(parts, fmt.Sprintf(format, name))
	}
	return strings.Join(parts, ",")
}

func canalOrders(rng *rand.Rand, id, rows int) record {
	var data []string
	for i := range rows {
		data = append(data, orderRow(rng, id+i, quotedInt, quotedCents))
	}
	return record{nil, fmt.Appendf(nil, `{"data":[%s],"database":"shop","es":1767225600000,"gtid":"","id":%d,"isDdl":false,`+
		`"mysqlType":{%s},"old":null,"pkNames":["id"],"sql":"","sqlType":{%s},"table":"order_info","ts":1767225600321,"type":"INSERT"}`,
		strings.Join(data, ","), id, eachColumn(`%q:"varchar(64)"`), eachColumn(`%q:12`))}
}

func debeziumOrder(rng *rand.Rand, id int) record {
	return record{fmt.Appendf(nil, `{"id":%d}`, id), fmt.Appendf(nil, `{"before":null,"after":%s,"source":{"version":"3.2.0.Final",`+
		`"connector":"postgresql","name":"shopsrv","ts_ms":1767225600123,"snapshot":"false","db":"shop",`+
		`"sequence":"[\"30011000\",\"30011240\"]","ts_us":1767225600123456,"ts_ns":1767225600123456000,"schema":"public",`+
		`"table":"order_info","txId":771,"lsn":30011240,"xmin":null},"transaction":null,"op":"c","ts_ms":1767225600456,`+
		`"ts_us":1767225600456789,"ts_ns":1767225600456789012}`, orderRow(rng, id, bareInt, base64Cents))}
}

// wrappedOrder returns a Debezium record with schemas, for one of 20 tables.
func wrappedOrder(rng *rand.Rand, id int) record {
	r, table := debeziumOrder(rng, id), rng.IntN(20)
	columns := eachColumn(`{"type":"string","optional":true,"field":%q}`)
	for _, name := range []string{"total_amount", "feight_fee"} {
		columns = strings.Replace(columns, fmt.Sprintf(`{"type":"string","optional":true,"field":%q}`, name), decimalField(name, 2), 1)
	}
	keySchema := fmt.Sprintf(`{"type":"struct","fields":[{"type":"int64","optional":false,"field":"id"}],"name":"t%d.Key"}`, table)
	schema := strings.ReplaceAll(envelopeSchema(columns), "t.Value", fmt.Sprintf("t%d.Value", table))
	return record{[]byte(withSchema(keySchema, string(r.key))), []byte(withSchema(schema, string(r.value)))}
}

var workloads = []struct {
	name, format string
	make         func(rng *rand.Rand, id int) record
}{
	{"maxwell", "maxwell", func(rng *rand.Rand, id int) record {
		return record{
			fmt.Appendf(nil, `{"database":"shop","table":"order_info","pk.id":%d}`, id),
			fmt.Appendf(nil, `{"database":"shop","table":"order_info","type":"insert","ts":1767225600,"xid":%d,"commit":true,"data":%s}`,
				id, orderRow(rng, id, bareInt, cents)),
		}
	}},
	{"canal", "canal", func(rng *rand.Rand, id int) record { return canalOrders(rng, id, 1) }},
	{"canal_10_rows", "canal", func(rng *rand.Rand, id int) record { return canalOrders(rng, id, 10) }},
	{"debezium", "debezium", debeziumOrder},
	{"debezium_with_schema", "debezium", wrappedOrder},
	{"json", "json", func(rng *rand.Rand, id int) record { return record{nil, []byte(orderRow(rng, id, bareInt, cents))} }},
}

func generateRecords(n int, one func(*rand.Rand, int) record) (records []record, valueBytes int) {
	rng := rand.New(rand.NewPCG(1, 2))
	for id := range n {
		records = append(records, one(rng, 100000+id))
		valueBytes += len(records[id].value)
	}
	return records, valueBytes
}

func readWithKeys(t testing.TB, r Reader, rec record) {
	changes, _, err := r.Read(rec.key, rec.value)
	if err != nil {
		t.Fatal(err)
	}
	for i := range changes {
		changes[i].Key()
	}
}

// BenchmarkRead reads one message and finds each of its rows' keys. MB/s counts the values.
func BenchmarkRead(b *testing.B) {
	for _, w := range workloads {
		b.Run(w.name, func(b *testing.B) {
			records, size := generateRecords(2048, w.make)
			r := newTestReader(b, w.format)
			b.SetBytes(int64(size / len(records)))
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				readWithKeys(b, r, records[i%len(records)])
			}
			b.ReportMetric(float64(size/len(records)), "B/msg")
		})
	}
}

func TestReadingAllocatesNothing(t *testing.T) {
	check := func(name, format string, records ...record) {
		r := newTestReader(t, format)
		if n := testing.AllocsPerRun(5, func() {
			for _, rec := range records {
				readWithKeys(t, r, rec)
			}
		}); n != 0 {
			t.Errorf("%s: %v allocations", name, n)
		}
	}
	for _, w := range workloads {
		records, _ := generateRecords(50, w.make)
		check(w.name, w.format, records...)
	}
	for _, format := range cdcFormats {
		for _, s := range readSamples(t, format) {
			if s.Expect.Kind != "invalid" {
				check(s.Name, format, record{bytesOrNil(s.Key), bytesOrNil(s.Value)})
			}
		}
	}
	check("a long decimal and placeholders", "debezium", record{nil, []byte(withSchema(envelopeSchema(decimalField("n", 10)),
		postgresMessage("u", `{"n":null,"a":"`+largeValue+`"}`, `{"n":"AY7pD/bDc+DuTj8K0g==","a":`+placeholderToken+`,"b":`+placeholderToken+`}`)))})
}
