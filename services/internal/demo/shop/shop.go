// Package shop makes up the changes of an online shop's database, as Maxwell
// writes them. The same options always give the same messages, and the history
// is consistent: only a row that exists is updated or deleted, and an update's
// `old` holds what the row had.
package shop

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"time"
)

// Database is the name that every message carries.
const Database = "shop"

// Options shape the traffic. A zero takes the default.
type Options struct {
	Seed uint64
	// Tables is how many tables there are, a third of them dimensions. Default 6, at least 2.
	Tables int
	// RowBytes is the average size of a row, reached by padding its remark.
	// The default gives messages of about 550 bytes. The least is about 220.
	RowBytes int
	// DimensionShare is the part of the messages that change a dimension.
	// Default 0.2; negative means none.
	DimensionShare float64
	// Rows is how many rows of a table can still change, and so the most that a
	// dimension holds. Default 50,000.
	Rows int
	// Now gives the messages' `ts`. By default it is a fixed time that moves on
	// by a second every 1000 messages.
	Now func() time.Time
}

// Message is one change, with what a check needs to know of it.
type Message struct {
	// Key and Value are the Kafka record's.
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
	traffic           *rand.Rand
	// columns is seeded anew for each row, so that a row's text follows from its
	// id and version, and need not be kept.
	columns       *rand.Rand
	columnsSource *rand.PCG
}

type table struct {
	schema
	seed uint64
	// The rows that can still change are first, first+1, ..., with these versions.
	first    int64
	versions []uint32
}

// New returns a generator whose tables are all empty.
func New(o Options) *Generator {
	o.Tables = max(cmp.Or(o.Tables, 6), 2)
	o.RowBytes = cmp.Or(o.RowBytes, 435)
	o.DimensionShare = cmp.Or(o.DimensionShare, 0.2)
	o.Rows = cmp.Or(o.Rows, 50_000)
	g := &Generator{options: o, traffic: rand.New(rand.NewPCG(o.Seed, 0)), columnsSource: rand.NewPCG(0, 0)}
	g.columns = rand.New(g.columnsSource)
	dimensions := max(o.Tables/3, 1)
	g.facts = g.newTables(factSchemas, o.Tables-dimensions)
	g.dimensions = g.newTables(dimensionSchemas, dimensions)
	return g
}

// newTables repeats the schemas under numbered names once they run out.
func (g *Generator) newTables(schemas []schema, n int) []*table {
	tables := make([]*table, n)
	for i := range tables {
		tables[i] = &table{schema: schemas[i%len(schemas)], seed: g.traffic.Uint64(), first: 1}
		if round := i / len(schemas); round > 0 {
			tables[i].name += fmt.Sprint("_", round)
		}
	}
	return tables
}

// FactTables returns the names of the tables that belong in FACT:TABLES.
func (g *Generator) FactTables() []string { return names(g.facts) }

// DimensionTables returns the names of the tables that belong in DIM:TABLES.
func (g *Generator) DimensionTables() []string { return names(g.dimensions) }

func names(tables []*table) []string {
	all := make([]string, len(tables))
	for i, t := range tables {
		all[i] = t.name
	}
	return all
}

// Next returns the next change.
func (g *Generator) Next() Message {
	g.count++
	m := Message{Dimension: g.traffic.Float64() < g.options.DimensionShare}
	tables := g.facts
	if m.Dimension {
		tables = g.dimensions
	}
	t := tables[g.traffic.IntN(len(tables))]
	var version uint32
	m.Table = t.name
	m.Op, m.ID, version = g.change(t, m.Dimension)
	m.Key = fmt.Appendf(nil, `{"database":%q,"table":%q,"pk.id":%d}`, Database, t.name, m.ID)

	v := fmt.Appendf(make([]byte, 0, g.options.RowBytes+256),
		`{"database":%q,"table":%q,"type":%q,"ts":%d,"xid":%d,"commit":true,"data":`, Database, t.name, m.Op, g.now(), g.count)
	start := len(v)
	v = g.appendRow(v, t, m.ID, version)
	end := len(v)
	if m.Op == "update" {
		v = append(g.appendChanging(append(v, `,"old":{`...), t, m.ID, version-1), '}')
	}
	v = append(v, '}')
	m.Value, m.Row = v, v[start:end:end]
	return m
}

func (g *Generator) now() int64 {
	if g.options.Now != nil {
		return g.options.Now().Unix()
	}
	return 1_767_225_600 + g.count/1000
}

// change picks what happens to the table next, and applies it.
func (g *Generator) change(t *table, dimension bool) (op string, id int64, version uint32) {
	full := len(t.versions) >= g.options.Rows
	switch dice := g.traffic.IntN(100); {
	case len(t.versions) > 0 && dice < 5:
		id, version = t.first, t.versions[0]
		t.forgetOldest()
		return "delete", id, version
	case len(t.versions) > 0 && (dice < 40 || dimension && full):
		i := g.traffic.IntN(len(t.versions))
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

func (g *Generator) appendRow(dst []byte, t *table, id int64, version uint32) []byte {
	dst = g.appendChanging(fmt.Appendf(dst, `{"id":%d,`, id), t, id, version)
	// The padding must not depend on the changing columns, or an update would change the remark too.
	const usualHead = 45
	start := len(dst) - usualHead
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

// appendChanging appends the members that an update changes.
func (g *Generator) appendChanging(dst []byte, t *table, id int64, version uint32) []byte {
	g.columnsSource.Seed(t.seed+1+uint64(version), uint64(id))
	return fmt.Appendf(g.appendColumn(dst, t.changing), `,"version":%d`, version)
}

func (g *Generator) appendColumn(dst []byte, c column) []byte {
	return c.value(append(append(append(dst, '"'), c.name...), `":`...), g.columns)
}
