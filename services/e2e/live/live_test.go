// Package live checks Shunt against real databases behind a real CDC tool: after random SQL, Redis
// must equal the tables. Run it with `make test-live`. Set SHUNT_TEST_SEED to repeat a run's SQL.
// live_test.go has the SQL generator and the checks, and each other file tests one database.
package live

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// table describes a table to the generator of SQL.
type table struct {
	name string
	// keys is the number of leading columns that form the primary key.
	keys    int
	columns []column
	// keyChangeSetsAll makes a change of key assign every other column too.
	keyChangeSetsAll bool
}

type column struct {
	name, sqlType string
	// value returns a random SQL literal. For a key column the literals come from a small set,
	// so that statements hit existing rows.
	value func(*rand.Rand) string
	// encodedSQL is an SQL expression that gives the value as Debezium encodes it. @ stands for
	// the column. The default is the column itself.
	encodedSQL string
}

func oneOf(literals ...string) func(*rand.Rand) string {
	return func(r *rand.Rand) string { return literals[r.IntN(len(literals))] }
}

func intBelow(n int) func(*rand.Rand) string {
	return func(r *rand.Rand) string { return strconv.Itoa(r.IntN(n)) }
}

func decimal(r *rand.Rand) string {
	return fmt.Sprintf("%s%d.%04d", oneOf("", "-")(r), r.Uint64()>>r.IntN(64), r.IntN(10_000))
}

// text returns literals with quotes, escapes and characters beyond ASCII, and a value that
// looks like a Debezium envelope.
var text = oneOf(`''`, `'plain'`, `'it''s "quoted"'`, `'a\\b'`, "'two\nlines\t'", `'绿茶 🍵'`, `'{"op":"d","table":"x"}'`)

func joinColumns(columns []column, separator string, text func(column) string) string {
	var parts []string
	for _, c := range columns {
		parts = append(parts, text(c))
	}
	return strings.Join(parts, separator)
}

func (tb table) create() string {
	return fmt.Sprintf("CREATE TABLE shop.%s (%s, PRIMARY KEY (%s))", tb.name,
		joinColumns(tb.columns, ", ", func(c column) string { return c.name + " " + c.sqlType }),
		joinColumns(tb.columns[:tb.keys], ", ", func(c column) string { return c.name }))
}

// change returns a statement that succeeds whatever the table holds.
func (tb table) change(r *rand.Rand) string {
	name, keys, others := "shop."+tb.name, tb.columns[:tb.keys], tb.columns[tb.keys:]
	literal := func(c column) string {
		if r.IntN(8) == 0 && !slices.ContainsFunc(keys, func(key column) bool { return key.name == c.name }) {
			return "NULL"
		}
		return c.value(r)
	}
	equals := func(c column) string { return c.name + " = " + literal(c) }
	row, one := joinColumns(keys, " AND ", equals), others[r.IntN(len(others))]
	var newKey, newValues []string
	for _, c := range keys {
		value := c.value(r)
		newKey, newValues = append(newKey, c.name+" = "+value), append(newValues, value)
	}
	free := fmt.Sprintf("NOT EXISTS (SELECT 1 FROM %s WHERE %s)", name, strings.Join(newKey, " AND "))

	switch n := r.IntN(20); {
	case n < 7:
		return fmt.Sprintf("INSERT INTO %s SELECT %s, %s FROM (SELECT 1) one WHERE %s", name, strings.Join(newValues, ", "), joinColumns(others, ", ", literal), free)
	case n < 13:
		return fmt.Sprintf("UPDATE %s SET %s WHERE %s", name, equals(one), row)
	case n < 14:
		return fmt.Sprintf("UPDATE %s SET %s WHERE %s > %s", name, equals(one), keys[0].name, keys[0].value(r))
	case n < 18:
		if tb.keyChangeSetsAll {
			newKey = append(newKey, joinColumns(others, ", ", equals))
		}
		return fmt.Sprintf("UPDATE %s SET %s WHERE %s AND %s", name, strings.Join(newKey, ", "), row, free)
	}
	return fmt.Sprintf("DELETE FROM %s WHERE %s", name, row)
}

// dbRun is a database, and a pipeline that gets the database's changes through Debezium.
type dbRun struct {
	t        *testing.T
	random   *rand.Rand
	env      *testbed.Env
	db       *testbed.Database
	pipeline *testbed.Pipeline
	tables   []table
	// jsonObjectFunc is the SQL function that builds a JSON object from names and values.
	jsonObjectFunc string
}

func newDBRun(t *testing.T, start func(testing.TB) *testbed.Database, object string, tables []table) *dbRun {
	if os.Getenv("SHUNT_TEST_LIVE") == "" {
		t.Skip("needs real databases: run make test-live")
	}
	seed, err := strconv.ParseUint(os.Getenv("SHUNT_TEST_SEED"), 10, 64)
	if err != nil {
		seed = rand.Uint64()
	}
	t.Log("SHUNT_TEST_SEED =", seed)
	r := &dbRun{t: t, random: rand.New(rand.NewPCG(seed, 0)), env: testbed.New(t), db: start(t), tables: tables, jsonObjectFunc: object}
	r.db.SQL("CREATE SCHEMA shop")
	for _, tb := range tables {
		r.db.SQL(tb.create())
	}
	r.pipeline = r.env.Pipeline(`
kafka: {session_timeout: 6s}
sources: [{topic_pattern: '{prefix}db(\..*)?', format: debezium}]
routes:
  - {name: facts, kafka: {topic: "{prefix}facts"}}
  - {name: rows, redis: {key: "ROW:{table}:{pk}"}}`)
	return r
}

// startCapture starts Debezium, which takes a snapshot first, and then Shunt.
func (r *dbRun) startCapture(properties ...string) {
	testbed.StartDebezium(r.t, r.env.Brokers, append(properties,
		"database.hostname=127.0.0.1", "database.port="+r.db.Port, "topic.prefix="+r.env.Name+"db",
		"topic.creation.default.partitions=3", "topic.creation.default.replication.factor=1")...)
	r.pipeline.Start()
}

// runTransactions runs n random transactions, of which some roll back.
func (r *dbRun) runTransactions(n int) {
	var statements []string
	for range n {
		statements = append(statements, "BEGIN")
		for range 1 + r.random.IntN(5) {
			statements = append(statements, r.tables[r.random.IntN(len(r.tables))].change(r.random))
		}
		statements = append(statements, oneOf("COMMIT", "COMMIT", "COMMIT", "COMMIT", "ROLLBACK")(r.random))
	}
	r.db.SQL(statements...)
}

// rows holds decoded rows by their Redis keys. Numbers keep their digits.
type rows map[string]map[string]any

func (r *dbRun) decode(text string) (row map[string]any) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&row); err != nil {
		r.t.Fatalf("%v in %.300s", err, text)
	}
	return row
}

// selectAll returns what Redis should hold.
func (r *dbRun) selectAll() rows {
	all := rows{}
	for _, tb := range r.tables {
		members := joinColumns(tb.columns, ", ", func(c column) string {
			if c.encodedSQL == "" {
				c.encodedSQL = "@"
			}
			return fmt.Sprintf("'%s', %s", c.name, strings.ReplaceAll(c.encodedSQL, "@", c.name))
		})
		before := len(all)
		for line := range strings.Lines(r.db.SQL(fmt.Sprintf("SELECT %s(%s) FROM shop.%s", r.jsonObjectFunc, members, tb.name))) {
			row := r.decode(line)
			all["ROW:"+tb.name+":"+joinColumns(tb.columns[:tb.keys], ":", func(c column) string { return fmt.Sprint(row[c.name]) })] = row
		}
		if len(all) == before {
			r.t.Fatalf("table %s is empty, which proves nothing", tb.name)
		}
	}
	return all
}

func (r *dbRun) waitForRedis(want rows) {
	r.t.Helper()
	testbed.Eventually(r.t, "Redis to equal the tables", func() error {
		got := rows{}
		for _, key := range r.env.Redis.Keys(r.t.Context(), "ROW:*").Val() {
			if row, err := r.env.Redis.Get(r.t.Context(), key).Result(); err == nil {
				got[key] = r.decode(row)
			}
		}
		return differences(want, got)
	})
	r.pipeline.WaitCaughtUp(r.sources()...)
	r.t.Logf("Redis equals the tables: %d rows", len(want))
}

// differences returns an error if want and got differ. The error has only one example for
// each table and column, because large values would hide the other differences.
func differences(want, got rows) error {
	examples := map[string]string{}
	for _, side := range []rows{want, got} {
		for key, row := range side {
			for name := range row {
				wanted, inTable := want[key][name]
				if found, inRedis := got[key][name]; inTable != inRedis || !reflect.DeepEqual(wanted, found) {
					examples[strings.Split(key, ":")[1]+"."+name] = fmt.Sprintf("\n%s, %s: want %.60s (present: %t), got %.60s (present: %t)",
						key, name, fmt.Sprint(wanted), inTable, fmt.Sprint(found), inRedis)
				}
			}
		}
	}
	if len(examples) == 0 {
		return nil
	}
	return errors.New(strings.Join(slices.Sorted(maps.Values(examples)), ""))
}

func (r *dbRun) sources() []string {
	return slices.DeleteFunc(r.env.Topics(), func(topic string) bool { return !strings.HasPrefix(topic, r.env.Name+"db") })
}

// checkFacts expects one fact for each change that Debezium sent.
func (r *dbRun) checkFacts() {
	r.t.Helper()
	sent, keyChanges := map[string]int{}, 0
	for _, topic := range r.sources() {
		for _, record := range r.env.Read(topic) {
			var message struct{ Payload struct{ Op string } }
			if json.Unmarshal(record.Value, &message) == nil && message.Payload.Op != "" {
				sent[map[string]string{"c": "insert", "u": "update", "d": "delete", "r": "snapshot"}[message.Payload.Op]]++
				if testbed.Header(record, "__debezium.oldkey") != "" {
					keyChanges++
				}
			}
		}
	}
	got := map[string]int{}
	for _, fact := range r.env.Read(r.env.Name + "facts") {
		got[testbed.Header(fact, "op")]++
	}
	r.t.Logf("Debezium sent %v, with %d changes of key", sent, keyChanges)
	if !reflect.DeepEqual(sent, got) || len(sent) != 4 || keyChanges == 0 {
		r.t.Errorf("the facts are %v; want as many as were sent, of all four kinds, and some changes of key", got)
	}
}

func (r *dbRun) checkDeadLetters(want ...string) {
	r.t.Helper()
	var reasons, details []string
	for _, record := range r.pipeline.DeadLetters() {
		letter, err := deadletter.Parse(record)
		if err != nil {
			r.t.Fatal(err)
		}
		reasons, details = append(reasons, letter.Reason), append(details, letter.Source.Topic+": "+letter.Detail)
	}
	if !slices.Equal(reasons, want) {
		r.t.Errorf("the dead letters are %v, want %v:\n%.3000s", reasons, want, strings.Join(details, "\n"))
	}
}
