// Package workload generates the benchmark's source records, each with the outputs that a
// correct job gives for it. The generator computes the outputs from the values that it
// chose, and parses nothing. So no code of a system under test decides what is correct.
package workload

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/shunt-cdc/shunt/services/internal/demo/shop"
)

// The jobs that a system under test can run.
const (
	// DatabaseSplit sends Maxwell's facts to DWD_<TABLE>_<I|U|D> and its dimensions to DIM:<TABLE>:<id>.
	DatabaseSplit = "database"
	// LogSplit flattens an app's log into five topics.
	LogSplit = "log"
)

// Workload is one kind of traffic.
type Workload struct {
	Name, Title string
	Job         string
	Partitions  int
	// Records is the size of a backlog: 1M records, or fewer if those have at least 500 MB.
	Records int
	// Replicated asks for three brokers that are reached with a delay, instead of one broker.
	Replicated bool

	generate func(d *Data, n int)
}

// Base is the default workload. Each other workload differs from Base in one respect.
var Base = Workload{Name: "base", Title: "Base", Job: DatabaseSplit, Partitions: 12, Records: 700_000, generate: fromShop(shop.Options{})}

// All lists the workloads. The workloads that make a JVM grow come last, because one JVM runs all workloads.
var All = []Workload{
	Base,
	withBaseDefaults(Workload{Name: "1-partition", Title: "1 partition", Partitions: 1}),
	withBaseDefaults(Workload{Name: "3-brokers", Title: "3 brokers, 2 ms delay", Replicated: true}),
	withBaseDefaults(Workload{Name: "small-rows", Title: "Small rows", Records: 1_000_000, generate: fromShop(shop.Options{RowBytes: 200})}),
	withBaseDefaults(Workload{Name: "dimensions", Title: "80% dimensions", generate: fromShop(shop.Options{DimensionShare: 0.8})}),
	withBaseDefaults(Workload{Name: "fleet", Title: "Second generator", Records: 650_000, generate: fleet}),
	withBaseDefaults(Workload{Name: "large-rows", Title: "16 KB rows", Records: 32_000, generate: fromShop(shop.Options{RowBytes: 16_000})}),
	withBaseDefaults(Workload{Name: "log", Title: "Log split", Job: LogSplit, Records: 1_000_000, generate: appLog}),
	withBaseDefaults(Workload{Name: "500-tables", Title: "500 tables", generate: fromShop(shop.Options{Tables: 500})}),
	withBaseDefaults(Workload{Name: "256-partitions", Title: "256 partitions", Partitions: 256}),
}

func withBaseDefaults(w Workload) Workload {
	w.Job, w.Partitions, w.Records = cmp.Or(w.Job, Base.Job), cmp.Or(w.Partitions, Base.Partitions), cmp.Or(w.Records, Base.Records)
	if w.generate == nil {
		w.generate = Base.generate
	}
	return w
}

// Message is a source record and its expected outputs.
type Message struct {
	Key, Value []byte
	Facts      []Fact
	// RedisKey is empty unless the message changes a dimension. A nil Row deletes it.
	RedisKey string
	Row      []byte
}

// Fact is an output in Kafka.
type Fact struct {
	Topic string
	// Sum is the Checksum of its key and value.
	Sum uint64
}

var seed = maphash.MakeSeed()

// Checksum returns a hash of a record. Checksums can be compared only within one process.
func Checksum(key, value []byte) uint64 {
	return 31*maphash.Bytes(seed, key) + maphash.Bytes(seed, value)
}

// Data is a workload's traffic.
type Data struct {
	Messages                    []Message
	FactTables, DimensionTables []string
}

// Generate returns n messages, always the same.
func (w Workload) Generate(n int) *Data {
	d := &Data{Messages: make([]Message, 0, n)}
	w.generate(d, n)
	return d
}

// Topics returns the sorted names of the topics that the facts go to.
func (d *Data) Topics() []string {
	topics := map[string]bool{}
	for _, m := range d.Messages {
		for _, f := range m.Facts {
			topics[f.Topic] = true
		}
	}
	return slices.Sorted(maps.Keys(topics))
}

// AverageBytes returns the mean size of a message's value.
func (d *Data) AverageBytes() int {
	total := 0
	for _, m := range d.Messages {
		total += len(m.Value)
	}
	return total / len(d.Messages)
}

// addChange adds a Maxwell message whose op is I, U or D.
func (d *Data) addChange(m Message, table, op, id string, row []byte, dimension bool) {
	switch table = strings.ToUpper(table); {
	case !dimension:
		m.Facts = []Fact{{fmt.Sprintf("DWD_%s_%s", table, op), Checksum([]byte(id), row)}}
	case op != "D":
		m.Row = row
		fallthrough
	default:
		m.RedisKey = fmt.Sprintf("DIM:%s:%s", table, id)
	}
	d.Messages = append(d.Messages, m)
}

func fromShop(o shop.Options) func(*Data, int) {
	o.Tables, o.RowBytes = cmp.Or(o.Tables, 4), cmp.Or(o.RowBytes, 600)
	return func(d *Data, n int) {
		g := shop.New(o)
		d.FactTables, d.DimensionTables = g.FactTables(), g.DimensionTables()
		for range n {
			m := g.Next()
			d.addChange(Message{Key: m.Key, Value: m.Value}, m.Table, strings.ToUpper(m.Op[:1]), strconv.FormatInt(m.ID, 10), m.Row, m.Dimension)
		}
	}
}
