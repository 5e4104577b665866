// Package shop generates sample traffic for the demo, the tests and the benchmarks.
//
// Generator makes the changes of an online shop's database, as Maxwell writes them. The same options always
// give the same messages. The history is consistent: only a row that exists is updated or deleted, and an
// update's `old` holds the row's previous values. Visits makes the event log of the shop's app.
package shop

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"time"
)

// Database is the database name in every message.
const Database = "shop"

// Options configure a Generator. A field that is zero gets its default.
type Options struct {
	Seed uint64
	// Tables is the number of tables. A third of them are dimensions. The default is 6, and the minimum is 2.
	Tables int
	// RowBytes is the average size of a row, which is reached by padding the column `remark`. The default gives
	// messages of about 550 bytes. Rows without padding have about 220 bytes.
	RowBytes int
	// DimensionShare is the fraction of the messages that change a dimension table. The default is 0.2, and a
	// negative value means none.
	DimensionShare float64
	// Rows is how many rows of a table can still be updated or deleted. It is also the largest size of a
	// dimension table. The default is 50,000.
	Rows int
	// Now gives the messages' `ts`. By default, `ts` starts at a fixed time and advances by one second every
	// 1000 messages.
	Now func() time.Time
}

// Message is one change, with the details that a test needs to check the outputs.
type Message struct {
	// Key and Value are the key and value of the Kafka record.
	Key, Value []byte
	// Row is the `data` member, a part of Value. Its `version` column counts the
	// row's updates, so no two inserts or updates of a table have the same Row.
	Row   []byte
	Table string
	// Op is insert, update or delete.
	Op        string
	ID        int64
	Dimension bool
}

// Generator makes messages. It is not safe for concurrent use.
type Generator struct {
	options           Options
	facts, dimensions []*table
	count             int64
	random            *rand.Rand
	// columns generates the column values. It is seeded again for each row, so that the row's id and version
	// decide its text and the text need not be stored.
	columns       *rand.Rand
	columnsSource *rand.PCG
}

type table struct {
	schema
	seed uint64
	// The rows that can still change have the ids first, first+1 and so on. versions has the current version of
	// each of these rows.
	first    int64
	versions []uint32
}

// New returns a generator whose tables are all empty.
func New(o Options) *Generator {
	o.Tables = max(cmp.Or(o.Tables, 6), 2)
	o.RowBytes = cmp.Or(o.RowBytes, 435)
	o.DimensionShare = cmp.Or(o.DimensionShare, 0.2)
	o.Rows = cmp.Or(o.Rows, 50_000)
	g := &Generator{options: o, random: rand.New(rand.NewPCG(o.Seed, 0)), columnsSource: rand.NewPCG(0, 0)}
	g.columns = rand.New(g.columnsSource)
	dimensions := max(o.Tables/3, 1)
	g.facts = g.newTables(factSchemas, o.Tables-dimensions)
	g.dimensions = g.newTables(dimensionSchemas, dimensions)
	return g
}

// newTables returns n empty tables. If n is larger than the number of schemas, it reuses the schemas and adds
// a number to the names.
func (g *Generator) newTables(schemas []schema, n int) []*table {
	tables := make([]*table, n)
	for i := range tables {
		tables[i] = &table{schema: schemas[i%len(schemas)], seed: g.random.Uint64(), first: 1}
		if repeat := i / len(schemas); repeat > 0 {
			tables[i].name += fmt.Sprint("_", repeat)
		}
	}
	return tables
}

// FactTables returns the names of the tables that belong in FACT:TABLES.
func (g *Generator) FactTables() []string { return tableNames(g.facts) }

// DimensionTables returns the names of the tables that belong in DIM:TABLES.
func (g *Generator) DimensionTables() []string { return tableNames(g.dimensions) }

func tableNames(tables []*table) []string {
	all := make([]string, len(tables))
	for i, t := range tables {
		all[i] = t.name
	}
	return all
}

// Next returns the next change.
func (g *Generator) Next() Message {
	g.count++
	m := Message{Dimension: g.random.Float64() < g.options.DimensionShare}
	tables := g.facts
	if m.Dimension {
		tables = g.dimensions
	}
	t := tables[g.random.IntN(len(tables))]
	var version uint32
	m.Table = t.name
	m.Op, m.ID, version = g.nextChange(t, m.Dimension)
	m.Key = fmt.Appendf(nil, `{"database":%q,"table":%q,"pk.id":%d}`, Database, t.name, m.ID)

	v := fmt.Appendf(make([]byte, 0, g.options.RowBytes+256),
		`{"database":%q,"table":%q,"type":%q,"ts":%d,"xid":%d,"commit":true,"data":`, Database, t.name, m.Op, g.timestamp(), g.count)
	start := len(v)
	v = g.appendRow(v, t, m.ID, version)
	end := len(v)
	if m.Op == "update" {
		v = append(g.appendUpdatedColumns(append(v, `,"old":{`...), t, m.ID, version-1), '}')
	}
	v = append(v, '}')
	m.Value, m.Row = v, v[start:end:end]
	return m
}

func (g *Generator) timestamp() int64 {
	if g.options.Now != nil {
		return g.options.Now().Unix()
	}
	return 1_767_225_600 + g.count/1000
}

// nextChange chooses the table's next change and applies it. An insert into a full fact table makes the
// generator forget the oldest row. A full dimension table gets an update instead.
func (g *Generator) nextChange(t *table, dimension bool) (op string, id int64, version uint32) {
	full := len(t.versions) >= g.options.Rows
	switch roll := g.random.IntN(100); {
	case len(t.versions) > 0 && roll < 5:
		id, version = t.first, t.versions[0]
		t.forgetOldest()
		return "delete", id, version
	case len(t.versions) > 0 && (roll < 40 || dimension && full):
		i := g.random.IntN(len(t.versions))
		t.versions[i]++
		return "update", t.first + int64(i), t.versions[i]
	case full:
		t.forgetOldest()
	}
	t.versions = append(t.versions, 0)
	return "insert", t.first + int64(len(t.versions)) - 1, 0
}

func (t *table) forgetOldest() {
	t.first++
	t.versions = t.versions[1:]
}

// appendRow appends the JSON of one version of a row.
func (g *Generator) appendRow(dst []byte, t *table, id int64, version uint32) []byte {
	dst = g.appendUpdatedColumns(fmt.Appendf(dst, `{"id":%d,`, id), t, id, version)
	// The padding must not depend on the length of the updated columns, or an update would change the remark
	// too. So the id and those columns count with a fixed length.
	const typicalPrefixBytes = 45
	start := len(dst) - typicalPrefixBytes
	g.columnsSource.Seed(t.seed, uint64(id))
	for _, c := range t.fixed {
		dst = g.appendColumn(append(dst, ','), c)
	}
	dst = append(dst, `,"remark":"`...)
	size := g.options.RowBytes*9/10 + g.columns.IntN(g.options.RowBytes/5+1)
	for len(dst)-start < size {
		dst = append(append(dst, words[g.columns.IntN(len(words))]...), ' ')
	}
	return append(dst, `"}`...)
}

// appendUpdatedColumns appends the members that an update changes.
func (g *Generator) appendUpdatedColumns(dst []byte, t *table, id int64, version uint32) []byte {
	g.columnsSource.Seed(t.seed+1+uint64(version), uint64(id))
	return fmt.Appendf(g.appendColumn(dst, t.updated), `,"version":%d`, version)
}

func (g *Generator) appendColumn(dst []byte, c column) []byte {
	return c.value(append(append(append(dst, '"'), c.name...), `":`...), g.columns)
}
