package live

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

var mariaDBTables = []table{
	{name: "customer", keys: 1, columns: []column{
		{"id", "bigint unsigned", func(r *rand.Rand) string { return fmt.Sprint(1<<64 - 1 - r.Uint64N(60)) }, ""},
		{"name", "varchar(40)", text, ""},
		{"balance", "decimal(30,4)", decimal, ""},
		{"tier", "enum('gold','tin') DEFAULT 'tin'", oneOf("'gold'", "'tin'"), ""},
		{"photo", "blob", oneOf("x'00ff10'", "x''"), "TO_BASE64(@)"},
		{"born", "date", oneOf("'1969-07-20'", "'2024-02-29'"), "DATEDIFF(@, '1970-01-01')"},
		// Debezium's placeholder is ordinary data here, because MariaDB sends whole rows.
		{"note", "text", oneOf("'__debezium_unavailable_value'", "'none'"), ""},
	}},
	{name: "order_line", keys: 2, columns: []column{
		{"OrderNo", "int", intBelow(20), ""},
		{"sku", "varchar(10)", oneOf("'tea'", "'绿茶'", "'cup 2'"), ""},
		{"price", "decimal(30,4)", decimal, ""},
	}},
}

func TestRedisEqualsMariaDBWhileServicesAreKilled(t *testing.T) {
	r := newDBRun(t, testbed.StartMariaDB, "JSON_OBJECT", slices.Clone(mariaDBTables))
	r.runTransactions(60)
	r.startCapture("connector.class=io.debezium.connector.mariadb.MariaDbConnector",
		"database.user=root", "database.server.id=2", "database.include.list=shop",
		"schema.history.internal=io.debezium.storage.file.history.FileSchemaHistory", "schema.history.internal.file.filename=history",
		"provide.transaction.metadata=true", "heartbeat.interval.ms=1000", "topic.heartbeat.name="+r.env.Name+"db.heartbeat",
		// docs/formats.md recommends these settings.
		"bigint.unsigned.handling.mode=precise",
		"value.converter=org.apache.kafka.connect.json.JsonConverter", "value.converter.replace.null.with.default=false")

	for round := range 3 {
		for _, victim := range r.pipeline.Replicas() {
			r.transactUntilRedisChanges()
			victim.Kill()
			r.runTransactions(20)
			victim.Start()
		}
		if round == 1 {
			r.addColumn()
		}
	}
	r.runTransactions(100)
	r.waitForRedis(r.selectAll())
	r.checkFacts()
	r.checkDeadLetters()
}

// transactUntilRedisChanges runs transactions until the offsets hash moves. When it returns,
// the pipeline works and changes are in flight.
func (r *dbRun) transactUntilRedisChanges() {
	positions := func() string {
		return fmt.Sprint(r.env.Redis.HGetAll(r.t.Context(), r.pipeline.OffsetsKey(r.env.Name+"db.shop.customer")).Val())
	}
	before := positions()
	testbed.Eventually(r.t, "the flow to go on", func() error {
		if r.runTransactions(10); positions() == before {
			return fmt.Errorf("it stays at %s", before)
		}
		return nil
	})
}

// addColumn changes the schema in the messages. ALTER alone sends no rows, so addColumn then updates every row.
func (r *dbRun) addColumn() {
	tb := &r.tables[1]
	tb.columns = append(slices.Clip(tb.columns), column{"tax", "decimal(6,3)", oneOf("0.19", "-7.125"), ""})
	r.db.SQL("ALTER TABLE shop."+tb.name+" ADD tax decimal(6,3)", "UPDATE shop."+tb.name+" SET tax = 0")
}
