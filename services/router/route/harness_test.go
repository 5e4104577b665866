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
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/wire"
)

// preamble is the start of each test's pipeline file. The test's routes follow from line 4.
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

// fakeState is a State in memory. calls counts the calls of its methods.
type fakeState struct {
	sets   map[string]map[string]bool
	owners map[string]string
	calls  int
	// rows holds the values that lookups find. lookedUp lists the keys of all lookups.
	rows     map[string]string
	lookedUp []string
	// holders has the record that holds each first_seen key, by route, date and key.
	holders       map[string]RecordID
	forgottenDate string
}

func (m *fakeState) SetMembers(_ context.Context, queries []SetQuery) ([][]bool, error) {
	m.calls++
	responses := make([][]bool, len(queries))
	for i, q := range queries {
		responses[i] = make([]bool, len(q.Tables))
		for j, table := range q.Tables {
			responses[i][j] = m.sets[q.Set][table]
		}
	}
	return responses, nil
}

func (m *fakeState) ClaimOwners(_ context.Context, claims []OwnerClaim) (owners []string, _ error) {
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

func (m *fakeState) ClaimFirstSeen(_ context.Context, days []*FirstSeenDay) error {
	m.calls++
	if m.holders == nil {
		m.holders = map[string]RecordID{}
	}
	for _, day := range days {
		day.Forgotten = day.Date == m.forgottenDate
		for i, s := range day.Claims {
			name := fmt.Sprint(day.Route, day.Date, s.Key)
			if _, held := m.holders[name]; !held {
				m.holders[name] = s.At
			}
			day.Claims[i].At = m.holders[name]
		}
	}
	return nil
}

func (m *fakeState) LookUpRows(_ context.Context, keys []string) ([][]byte, error) {
	m.calls++
	m.lookedUp = append(m.lookedUp, keys...)
	rows := make([][]byte, len(keys))
	for i, key := range keys {
		if row, found := m.rows[key]; found {
			rows[i] = []byte(row)
		}
	}
	return rows, nil
}

type record struct{ topic, key, value string }

func inputOf(records []record) *Input {
	input := &Input{}
	for i, r := range records {
		if i == 0 || r.topic != records[i-1].topic {
			input.Ranges = append(input.Ranges, &flowv1.Range{Topic: r.topic, From: int64(i)})
		}
		input.Add(InputRecord{Offset: int64(i), Key: []byte(r.key), Value: []byte(r.value)})
	}
	return input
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

// harness is a Splitter with a fakeState.
type harness struct {
	testing.TB
	*Splitter
	state *fakeState
	// details holds the details of the last run's dead letters.
	details []string
}

func newHarness(t testing.TB, routes string) *harness {
	t.Helper()
	return newHarnessForFile(t, preamble+routes)
}

func newHarnessForFile(t testing.TB, text string) *harness {
	t.Helper()
	plan, err := compile(text)
	if err != nil {
		t.Fatal(err)
	}
	return &harness{TB: t, Splitter: plan.NewSplitter(&Stats{}), state: &fakeState{sets: map[string]map[string]bool{}, owners: map[string]string{}}}
}

func newHarnessWithSearch(t *testing.T, routes string) *harness {
	return newHarnessForFile(t, "opensearch: {url: 'http://search.invalid'}\n"+preamble+routes)
}

// splitOneBatch routes an input whose writes fit into one batch.
func (h *harness) splitOneBatch(input *Input) (writes *flowv1.Writes, data []byte, err error) {
	err = h.Split(h.Context(), input, h.state, func(p Batch) error {
		if writes, data = p.Writes, p.Data; !p.Last {
			return errors.New("the writes take several batches")
		}
		return nil
	})
	return writes, data, err
}

// run routes the records as one input, and describes each write in a line.
func (h *harness) run(records ...record) (lines []string) {
	h.Helper()
	input := inputOf(records)
	writes, out, err := h.splitOneBatch(input)
	if err == nil {
		err = wire.CheckWrites(writes, out)
	}
	if err != nil {
		h.Fatal(err)
	}
	h.details = nil
	for _, w := range Unpack(writes, out) {
		o := w.Output()
		var words []string
		switch letter := w.Destination.GetDeadLetter(); {
		case letter != nil:
			words, h.details = []string{"dead", w.Destination.Route, letter.Reason}, append(h.details, letter.Detail)
			if o.GetValue() != records[w.Offset].value {
				words = append(words, "without the record"+o.GetKey()+o.GetValue())
			}
		case o.Sink == mark.Kafka:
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

func (h *harness) expect(in record, want ...string) {
	h.Helper()
	if diff := cmp.Diff(want, h.run(in)); diff != "" {
		h.Errorf("%.300s (-want +got):\n%s%s", in.value, diff, h.details)
	}
}

func (h *harness) expectAll(in []record, want ...string) {
	h.Helper()
	if diff := cmp.Diff(want, h.run(in...)); diff != "" {
		h.Errorf("(-want +got):\n%s%s", diff, h.details)
	}
}

// expectDetail checks that a dead letter of the last run has the text in its detail.
func (h *harness) expectDetail(part string) {
	h.Helper()
	if !strings.Contains(strings.Join(h.details, "\n"), part) {
		h.Errorf("details %q lack %q", h.details, part)
	}
}
