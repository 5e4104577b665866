package e2e

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/demo/shop"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

const shopPipeline = `
sources: [{topic: "{bed}ODS", format: maxwell}]
routes:
  - {name: facts, tables_from: "FACT:TABLES", kafka: {topic: "{bed}DWD_{TABLE}_{OP}"}}
  - {name: dimensions, tables_from: "DIM:TABLES", redis: {key: "DIM:{TABLE}:{pk}"}}
`

// shopRun is the main job on sample traffic, with a record of what was sent.
type shopRun struct {
	*testbed.Pipeline
	t         *testing.T
	bed       *testbed.Bed
	source    string
	generator *shop.Generator
	sent      []shop.Message
}

// newShopRun prepares the topic, the table sets and the pipeline, and starts nothing.
func newShopRun(t *testing.T, partitions int32) *shopRun {
	bed := testbed.New(t)
	r := &shopRun{t: t, bed: bed, source: bed.CreateTopic("ODS", partitions), Pipeline: bed.Pipeline(shopPipeline)}
	// Few rows, so that each changes often and a stale write would show.
	r.generator = shop.New(shop.Options{Seed: 1, Rows: 200})
	must(t, bed.Redis.SAdd(t.Context(), "FACT:TABLES", r.generator.FactTables()).Err())
	must(t, bed.Redis.SAdd(t.Context(), "DIM:TABLES", r.generator.DimensionTables()).Err())
	return r
}

func (r *shopRun) send(n int) {
	r.t.Helper()
	r.sent = append(r.sent, r.bed.ProduceShop(r.source, r.generator, n)...)
}

// underLoad sends up to 10,000 messages a second while action runs.
func (r *shopRun) underLoad(action func()) {
	partitions := len(r.bed.EndOffsets(r.source))
	stop, done := make(chan struct{}), make(chan error, 1)
	go func() {
		for {
			records := make([]*kgo.Record, 50)
			for i := range records {
				r.sent = append(r.sent, r.generator.Next())
				records[i] = testbed.ShopRecord(r.source, partitions, r.sent[len(r.sent)-1])
			}
			err := r.bed.Kafka.ProduceSync(r.t.Context(), records...).FirstErr()
			select {
			case <-stop:
			case <-time.After(5 * time.Millisecond):
				if err == nil {
					continue
				}
			}
			done <- err
			return
		}
	}()
	defer func() {
		close(stop)
		must(r.t, <-done)
	}()
	action()
}

// waitForFlow waits, under load, until a message that was sent after the call has been delivered.
func (r *shopRun) waitForFlow() {
	r.t.Helper()
	before := r.bed.EndOffsets(r.source)
	testbed.Eventually(r.t, "more load", func() error {
		if maps.Equal(before, r.bed.EndOffsets(r.source)) {
			return errors.New("nothing was sent")
		}
		return nil
	})
	r.WaitCaughtUp(r.source)
}

// verify waits for the pipeline, then compares every output with what was sent.
func (r *shopRun) verify() {
	r.t.Helper()
	r.WaitCaughtUp(r.source)
	r.verifyOutputs(r.sent)
}

// verifyOutputs checks that the sinks hold these messages: each fact once and in
// its row's order, each dimension's last row, and nothing else.
func (r *shopRun) verifyOutputs(messages []shop.Message) {
	r.t.Helper()
	facts, dimensions := map[string][]string{}, map[string][]string{}
	for _, m := range messages {
		table := strings.ToUpper(m.Table)
		switch key := fmt.Sprintf("DIM:%s:%d", table, m.ID); {
		case !m.Dimension:
			key = fmt.Sprintf("DWD_%s_%s %d", table, strings.ToUpper(m.Op[:1]), m.ID)
			facts[key] = append(facts[key], string(m.Row))
		case m.Op == "delete":
			delete(dimensions, key)
		default:
			dimensions[key] = []string{string(m.Row)}
		}
	}
	sameValues(r.t, kafkaValues(r.bed, func(topic string, record *kgo.Record) string { return topic + " " + string(record.Key) }), facts)
	sameValues(r.t, redisValues(r.t, r.bed), dimensions)
	if dead := letters(r.t, r.Pipeline); len(dead) > 0 {
		r.t.Errorf("%d dead letters, the first for %s", len(dead), dead[0].Detail)
	}
}

// kafkaValues returns the values in the bed's DWD topics, grouped by a name.
func kafkaValues(bed *testbed.Bed, name func(topic string, record *kgo.Record) string) map[string][]string {
	values := map[string][]string{}
	for _, topic := range bed.Topics() {
		if short := strings.TrimPrefix(topic, bed.Name); strings.HasPrefix(short, "DWD") {
			for _, record := range bed.Read(topic) {
				values[name(short, record)] = append(values[name(short, record)], string(record.Value))
			}
		}
	}
	return values
}

func byTopic(topic string, _ *kgo.Record) string { return topic }

func redisValues(t *testing.T, bed *testbed.Bed) map[string][]string {
	t.Helper()
	keys, err := bed.Redis.Keys(t.Context(), "DIM:*:*").Result()
	must(t, err)
	values := map[string][]string{}
	for _, key := range keys {
		value, err := bed.Redis.Get(t.Context(), key).Result()
		must(t, err)
		values[key] = []string{value}
	}
	return values
}

func sameValues(t *testing.T, got, want map[string][]string) {
	t.Helper()
	all := maps.Clone(got)
	maps.Copy(all, want)
	wrong := slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(name string) bool { return slices.Equal(got[name], want[name]) })
	for _, name := range wrong[:min(len(wrong), 3)] {
		t.Errorf("%s (one of %d that differ):\n got %.150q\nwant %.150q", name, len(wrong), got[name], want[name])
	}
}

func letters(t *testing.T, p *testbed.Pipeline) (all []deadletter.Letter) {
	t.Helper()
	for _, record := range p.DeadLetters() {
		letter, err := deadletter.Parse(record)
		must(t, err)
		all = append(all, letter)
	}
	return all
}

func insert(table, row string) string {
	return fmt.Sprintf(`{"database":"shop","table":%q,"type":"insert","ts":1767225600,"data":%s}`, table, row)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
