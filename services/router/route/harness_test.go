package route

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/wire"
)

// The routes of a test start on line 4.
const preamble = `pipeline: p
sources: [{topic: maxwell, format: maxwell}, {topic: canal, format: canal}, {topic: json, name: events, format: json}, {topic_pattern: 'pg\..*', format: debezium}]
routes:
`

func compile(text string) (*Plan, error) {
	cfg, err := config.Parse("f.yaml", []byte(text))
	if err != nil {
		return nil, err
	}
	return Compile(cfg)
}

type memory struct {
	sets   map[string]map[string]bool
	owners map[string]string
	calls  int
	// rows are for lookups, which add their keys to asked.
	rows  map[string]string
	asked []string
	// holders are by route, date and key.
	holders   map[string]RecordID
	forgotten string
}

func (m *memory) SetMembers(_ context.Context, queries []SetQuery) ([][]bool, error) {
	m.calls++
	answers := make([][]bool, len(queries))
	for i, q := range queries {
		answers[i] = make([]bool, len(q.Tables))
		for j, table := range q.Tables {
			answers[i][j] = m.sets[q.Set][table]
		}
	}
	return answers, nil
}

func (m *memory) ClaimOwners(_ context.Context, claims []OwnerClaim) (owners []string, _ error) {
	m.calls++
	for _, c := range claims {
		if m.owners[c.Pattern] == "" {
			m.owners[c.Pattern] = c.Claimant
		}
	}
	for _, c := range claims {
		owners = append(owners, m.owners[c.Pattern])
	}
	return owners, nil
}

type record struct{ topic, key, value string }

func pack(records []record) *Input {
	batch := &Input{}
	for i, r := range records {
		if i == 0 || r.topic != records[i-1].topic {
			batch.Ranges = append(batch.Ranges, &flowv1.Range{Topic: r.topic, From: int64(i)})
		}
		batch.Add(InputRecord{Offset: int64(i), Key: []byte(r.key), Value: []byte(r.value)})
	}
	return batch
}

// maxwell makes a record from "database.table", a type, a row and perhaps its old values.
func maxwell(table, kind, row string, old ...string) record {
	database, name, _ := strings.Cut(table, ".")
	value := fmt.Sprintf(`{"database":%q,"table":%q,"type":%q,"ts":1700000000,"data":%s`, database, name, kind, row)
	if len(old) > 0 {
		value += `,"old":` + old[0]
	}
	return record{"maxwell", "", value + "}"}
}

func canal(kind, pk, rows, old string) record {
	return record{"canal", "", fmt.Sprintf(`{"data":%s,"database":"d","es":5,"old":%s,"pkNames":%s,"table":"t","type":%q}`, rows, old, pk, kind)}
}

// postgresUpdate has no former values, as under the default replica identity.
func postgresUpdate(after string) record {
	return record{"pg.t", `{"id":1}`, fmt.Sprintf(`{"before":null,"after":%s,"source":{"connector":"postgresql","db":"d","schema":"public","table":"t"},"op":"u"}`, after)}
}

func event(value string) record { return record{"json", "", value} }

type bench struct {
	testing.TB
	*Splitter
	redis *memory
	// details are those of the last batch's dead letters.
	details []string
}

func newBench(t testing.TB, routes string) *bench {
	t.Helper()
	return newBenchOf(t, preamble+routes)
}

func newBenchOf(t testing.TB, text string) *bench {
	t.Helper()
	plan, err := compile(text)
	if err != nil {
		t.Fatal(err)
	}
	return &bench{TB: t, Splitter: plan.NewSplitter(&Stats{}), redis: &memory{sets: map[string]map[string]bool{}, owners: map[string]string{}}}
}

// splitWhole routes a batch whose writes fit one piece.
func (b *bench) splitWhole(batch *Input) (writes *flowv1.Writes, data []byte, err error) {
	err = b.Split(b.Context(), batch, b.redis, func(p Batch) error {
		if writes, data = p.Writes, p.Data; !p.Last {
			return errors.New("the writes take several pieces")
		}
		return nil
	})
	return writes, data, err
}

// run routes one batch, and describes each write in a line.
func (b *bench) run(records ...record) (lines []string) {
	b.Helper()
	batch := pack(records)
	writes, out, err := b.splitWhole(batch)
	if err == nil {
		err = wire.CheckWrites(writes, out)
	}
	if err != nil {
		b.Fatal(err)
	}
	b.details = nil
	for _, w := range Unpack(writes, out) {
		o := w.Output()
		var words []string
		switch letter := w.Destination.GetDeadLetter(); {
		case letter != nil:
			words, b.details = []string{"dead", w.Destination.Route, letter.Reason}, append(b.details, letter.Detail)
			if o.GetValue() != records[w.Offset].value {
				words = append(words, "without the record"+o.GetKey()+o.GetValue())
			}
		case o.Sink == SinkKafka:
			words = []string{o.Topic, "key=" + o.GetKey(), o.GetValue()}
			if o.Key == nil {
				words[1] = "nokey"
			}
			for _, name := range slices.Sorted(maps.Keys(o.Headers)) {
				words = append(words, name+"="+o.Headers[name])
			}
		case o.Index != "" && o.Value == nil:
			words = []string{"DELETE", o.Index + "/" + o.GetKey()}
		case o.Index != "":
			words = []string{"PUT", o.Index + "/" + o.GetKey(), o.GetValue()}
			if w.Destination.GetOpensearch().KeepFirst {
				words[0] = "CREATE"
			}
		case o.Value == nil:
			words = []string{"DEL", o.GetKey()}
		default:
			words = []string{"SET", o.GetKey(), o.GetValue()}
			if o.Ttl != nil {
				words = append(words, "ttl="+o.Ttl.AsDuration().String())
			}
			for _, name := range o.KeepColumns {
				words = append(words, "keep="+name)
			}
		}
		lines = append(lines, strings.Join(words, " "))
	}
	return lines
}

func (b *bench) expect(in record, want ...string) {
	b.Helper()
	if diff := cmp.Diff(want, b.run(in)); diff != "" {
		b.Errorf("%.300s (-want +got):\n%s%s", in.value, diff, b.details)
	}
}

func (b *bench) expectDetail(part string) {
	b.Helper()
	if !strings.Contains(strings.Join(b.details, "\n"), part) {
		b.Errorf("details %q lack %q", b.details, part)
	}
}
