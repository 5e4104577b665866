package live

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// largeValue returns a generator of values that are so long and random that PostgreSQL
// stores them outside their row (TOAST). A value aggregates about n terms over the number g.
func largeValue(aggregate string, n int) func(*rand.Rand) string {
	return func(r *rand.Rand) string {
		from := r.IntN(1_000_000)
		return fmt.Sprintf("(SELECT %s FROM generate_series(%d, %d) g)", aggregate, from, from+n)
	}
}

const (
	randomTextSQL = "string_agg(md5(g::text), '')"
	asBase64      = `replace(encode(@, 'base64'), E'\n', '')`
	randomInt32   = "hashint4(g)"
)

// toasted has columns that PostgreSQL stores outside their row. When such a column is
// unchanged, Debezium sends a placeholder, whose form differs for nearly each of these types.
var toasted = []column{
	{"id", "int", intBelow(20), ""},
	{"title", "text", text, ""},
	{"body", "text", largeValue(randomTextSQL, 150), ""},
	{"scan", "bytea", largeValue("decode("+randomTextSQL+", 'hex')", 200), asBase64},
	{"tree", "jsonb", largeValue("jsonb_agg(md5(g::text))", 150), "@::text"},
	{"words", "text[]", largeValue("array_agg(md5(g::text))", 150), ""},
	{"counts", "int[]", largeValue("array_agg("+randomInt32+")", 800), ""},
	{"totals", "bigint[]", largeValue("array_agg(hashint4extended(g, 0))", 400), ""},
	{"links", "uuid[]", largeValue("array_agg(md5(g::text)::uuid)", 200), ""},
	{"days", "date[]", largeValue("array_agg(date '1970-01-01' + abs("+randomInt32+") % 50000)", 1200),
		"(SELECT json_agg(d - date '1970-01-01') FROM unnest(@) d)"},
}

// toastedWithoutPlaceholder has the types for which Debezium has no placeholder, and sends null.
var toastedWithoutPlaceholder = []column{
	{"prices", "numeric(12,2)[]", largeValue("array_agg("+randomInt32+" / 100.0)", 600), ""},
	{"weights", "float8[]", largeValue("array_agg("+randomInt32+" % 1000000 + 0.5)", 1200), ""},
	{"scores", "real[]", largeValue("array_agg("+randomInt32+" % 1000000 + 0.5)", 2400), ""},
	{"levels", "smallint[]", largeValue("array_agg("+randomInt32+" % 32000)", 1600), ""},
}

var postgresTables = []table{
	{name: "customer", keys: 1, columns: []column{
		{"id", "bigint", func(r *rand.Rand) string { return fmt.Sprint(1<<63 - 1 - r.Int64N(40)) }, ""},
		{"name", "text", text, ""},
		{"balance", "numeric(30,4)", decimal, ""},
		{"ratio", "numeric", oneOf("0", "1.50", "-0.000000123", "123456789012345678901234567890.5", "1000"), "trim_scale(@)"},
		{"fee", "money", oneOf("12.34", "-0.05"), "@::numeric"},
		{"limits", "numeric(8,2)[]", oneOf("ARRAY[1.5, NULL, -59.9]", "ARRAY[]::numeric[]"), ""},
		{"active", "boolean", oneOf("true", "false"), ""},
		{"born", "date", oneOf("date '1969-07-20'", "date '2024-02-29'"), "@ - date '1970-01-01'"},
	}},
	{name: "order_line", keys: 2, columns: []column{
		{"order_no", "int", intBelow(10), ""},
		{"sku", "text", oneOf("'tea'", "'绿茶'", "'cup 2'"), ""},
		{"price", "numeric(30,4)", decimal, ""},
	}},
	{name: "rate", keys: 1, columns: []column{
		{"percent", "numeric(5,2)", func(r *rand.Rand) string { return fmt.Sprintf("%d.5", r.IntN(30)-10) }, ""},
		{"label", "text", text, ""},
	}},
	{name: "document", keys: 1, columns: toasted, keyChangeSetsAll: true},
	{name: "document_full", keys: 1, columns: slices.Concat(toasted, toastedWithoutPlaceholder)},
}

func TestRedisEqualsPostgresUnderDebeziumsDefaults(t *testing.T) {
	r := newDBRun(t, testbed.StartPostgres, "jsonb_build_object", postgresTables)
	r.db.SQL("ALTER TABLE shop.document_full REPLICA IDENTITY FULL")
	r.runTransactions(60)
	r.startCapture("connector.class=io.debezium.connector.postgresql.PostgresConnector",
		"database.user=postgres", "database.dbname=postgres",
		"plugin.name=pgoutput") // The default needs an extension in the server.
	r.runTransactions(400)
	r.waitForRedis(r.selectAll())
	r.checkFacts()
	r.checkDeadLetters()

	r.checkLimitsOfDefaultIdentity()
}

// checkLimitsOfDefaultIdentity makes the two changes whose messages can't give the whole row.
func (r *dbRun) checkLimitsOfDefaultIdentity() {
	// Under the new key, Redis has no earlier value to keep.
	for _, name := range []string{"shop.document", "shop.document_full"} {
		r.db.SQL(fmt.Sprintf("INSERT INTO %s (id, title, body) VALUES (100, 'moved', %s)", name, largeValue(randomTextSQL, 150)(r.random)),
			"UPDATE "+name+" SET id = 101 WHERE id = 100")
	}
	series := table{name: "series", keys: 1, columns: slices.Concat(toasted[:2], toastedWithoutPlaceholder)}
	r.tables = append(slices.Clip(r.tables), series)
	r.db.SQL(series.create(),
		"INSERT INTO shop.series VALUES (1, 'first', "+joinColumns(toastedWithoutPlaceholder, ", ", func(c column) string { return c.value(r.random) })+")",
		"UPDATE shop.series SET title = 'second'")

	want := r.selectAll()
	delete(want["ROW:document:101"], "body")
	for _, c := range toastedWithoutPlaceholder {
		want["ROW:series:1"][c.name] = nil
	}
	r.waitForRedis(want)
	r.checkDeadLetters("COLUMN_UNAVAILABLE")

	var update struct {
		Payload struct{ After map[string]any }
	}
	if err := json.Unmarshal(r.env.Read(r.env.Name + "db.shop.series")[1].Value, &update); err != nil {
		r.t.Fatal(err)
	}
	for _, c := range toastedWithoutPlaceholder {
		if value, sent := update.Payload.After[c.name]; value != nil || !sent {
			r.t.Errorf("Debezium did not send null for the unchanged %s, so Shunt need not lose it", c.sqlType)
		}
	}
}
