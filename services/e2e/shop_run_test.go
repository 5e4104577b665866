package e2e

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/demo/shop"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

const shopPipeline = `
sources: [{topic: "{prefix}ODS", format: maxwell}]
routes:
  - {name: facts, tables_from: "FACT:TABLES", kafka: {topic: "{prefix}DWD_{TABLE}_{OP}"}}
  - {name: dimensions, tables_from: "DIM:TABLES", redis: {key: "DIM:{TABLE}:{pk}"}}
`

// shopRun is shopPipeline on the sample shop's traffic, with a list of the messages that were sent.
type shopRun struct {
	*testbed.Pipeline
	t         *testing.T
	env       *testbed.Env
	source    string
	generator *shop.Generator
	sent      []shop.Message
}

// newShopRun prepares the topic, the table sets and the pipeline, and starts nothing.
func newShopRun(t *testing.T, partitions int32) *shopRun {
	env := testbed.New(t)
	r := &shopRun{t: t, env: env, source: env.CreateTopic("ODS", partitions), Pipeline: env.Pipeline(shopPipeline)}
	// Use few rows, so that each row changes often and a stale write would be visible.
	r.generator = shop.New(shop.Options{Seed: 1, Rows: 200})
	must(t, env.Redis.SAdd(t.Context(), "FACT:TABLES", r.generator.FactTables()).Err())
	must(t, env.Redis.SAdd(t.Context(), "DIM:TABLES", r.generator.DimensionTables()).Err())
	return r
}

func (r *shopRun) send(n int) {
	r.t.Helper()
	r.sent = append(r.sent, r.env.ProduceShop(r.source, r.generator, n)...)
}

// underLoad sends up to 10,000 messages a second while action runs.
func (r *shopRun) underLoad(action func()) {
	partitions := len(r.env.EndOffsets(r.source))
	stop, done := make(chan struct{}), make(chan error, 1)
	go func() {
		for {
			records := make([]*kgo.Record, 50)
			for i := range records {
				r.sent = append(r.sent, r.generator.Next())
				records[i] = testbed.ShopRecord(r.source, partitions, r.sent[len(r.sent)-1])
			}
			err := r.env.Kafka.ProduceSync(r.t.Context(), records...).FirstErr()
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
	before := r.env.EndOffsets(r.source)
	testbed.Eventually(r.t, "more load", func() error {
		if maps.Equal(before, r.env.EndOffsets(r.source)) {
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
	expectValues(r.t, kafkaValues(r.env, func(topic string, record *kgo.Record) string { return topic + " " + string(record.Key) }), facts)
	expectValues(r.t, redisValues(r.t, r.env), dimensions)
	if dead := deadLetters(r.t, r.Pipeline); len(dead) > 0 {
		r.t.Errorf("%d dead letters, the first for %s", len(dead), dead[0].Detail)
	}
}
