package chaos_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/e2e/chaos/history"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

const (
	loadInterval = 50 * time.Millisecond
	// hotRows is the number of rows, for each partition and table, that change again and again.
	hotRows       = 12
	maxPartitions = 8
	// maxBlobBytes is max.message.bytes of the output topic for the table blob. Every row of that table is larger.
	maxBlobBytes = 1000
)

// loadGenerator is the state of the load, which writes numbered changes to the source topic.
type loadGenerator struct {
	// writeMu is held by whoever writes to the source. It guards the fields below.
	writeMu    sync.Mutex
	rng        *rand.Rand
	partitions int32
	perTick    int
	// padding lengthens every row.
	padding string
}

// message is a change and the record that carries it.
type message struct {
	*history.Change
	record *kgo.Record
}

func dimensionKey(id int) string { return fmt.Sprint("DIM:USER_INFO:", id) }

// hotID spreads the ids below maxPartitions*hotRows over the partitions.
func hotID(partition int32, row int) int { return int(partition)*hotRows + row }

// nextMessage creates a random change for a partition, and adds it to the history. The caller holds writeMu and mu.
func (w *workloadRun) nextMessage(partition int32) message {
	n, id := w.history.Next(), hotID(partition, w.rng.IntN(hotRows))
	kind, table, op, extra := history.Dimension, "user_info", "update", w.padding
	switch roll := w.rng.IntN(1000); {
	case roll < 450:
		kind, table = history.Fact, "order_info"
	case roll < 600: // A new row. No later change can hide the loss of this change.
		id, op = maxPartitions*hotRows+n, "insert"
	case roll < 650:
		kind, op = history.Deletion, "delete"
	case roll < 660: // Invalid JSON, which the router can't read.
		kind, id, op = history.Bad, -n, `insert"`
	case roll < 661: // A row that is too large for its output topic.
		kind, id, table, extra = history.Bad, -n, "blob", strings.Repeat("x", maxBlobBytes)
	}
	// None of these values would survive being decoded and encoded again.
	row := fmt.Sprintf(`{"id":%d,"n":%d,"big":9007199254740993%d,"price":1.10,"text":"\u00e9 é <\/b>%s"}`, id, n, n, extra)
	value := fmt.Sprintf(`{"database":"shop","table":"%s","type":"%s","ts":1767225600,"data":%s}`, table, op, row)
	c := &history.Change{Kind: kind, Partition: partition, Key: dimensionKey(id), Row: row}
	switch kind {
	case history.Fact:
		c.Key = fmt.Sprint(id)
	case history.Bad:
		c.Key, c.Row = fmt.Sprint(id), value
	}
	w.history.Add(c)
	key := fmt.Sprintf(`{"database":"shop","table":"%s","pk.id":%d}`, table, id)
	return message{c, &kgo.Record{Topic: w.source, Partition: partition, Key: []byte(key), Value: []byte(value)}}
}

// nextMessages creates n changes, spread round-robin over the partitions. The caller holds writeMu.
func (w *workloadRun) nextMessages(n int) (messages []message) {
	w.withHistory(func(*history.History) {
		for i := range n {
			messages = append(messages, w.nextMessage(int32(i)%w.partitions))
		}
	})
	return messages
}

// send writes messages to the source, and records their offsets in the history. The caller holds writeMu.
func (w *workloadRun) send(ctx context.Context, client *kgo.Client, messages []message) error {
	records := make([]*kgo.Record, len(messages))
	for i, m := range messages {
		records[i] = m.record
	}
	if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return fmt.Errorf("writing to the source: %w", err)
	}
	w.withHistory(func(h *history.History) {
		for _, m := range messages {
			h.RecordOffset(m.Change, m.record.Offset)
		}
	})
	return nil
}

// write sends n more changes. The caller holds writeMu.
func (w *workloadRun) write(n int) []message {
	w.t.Helper()
	messages := w.nextMessages(n)
	w.must(w.send(w.t.Context(), w.producer, messages))
	return messages
}

func (w *workloadRun) newProducer(options ...kgo.Opt) *kgo.Client {
	return w.Client(append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.UnknownTopicRetries(-1))...)
}

// produceLoad writes changes at each tick until ctx ends. It skips a tick if another goroutine holds writeMu.
func (w *workloadRun) produceLoad(ctx context.Context) {
	for tick := time.Tick(loadInterval); ctx.Err() == nil; <-tick {
		if w.writeMu.TryLock() {
			err := w.send(ctx, w.producer, w.nextMessages(w.perTick))
			w.writeMu.Unlock()
			if err != nil && ctx.Err() == nil {
				w.t.Error(err)
				return
			}
		}
	}
}

// pauseLoad stops the load and waits for the pipeline to catch up. The caller holds writeMu until it calls resume.
func (w *workloadRun) pauseLoad() (resume func()) {
	w.t.Helper()
	w.writeMu.Lock()
	w.catchUp()
	return w.writeMu.Unlock
}

func (w *workloadRun) catchUp() {
	w.t.Helper()
	w.Pipeline.WaitCaughtUp(w.source)
}

// writeAndCatchUp writes a new change to every partition, and waits until the pipeline has delivered those changes.
func (w *workloadRun) writeAndCatchUp() {
	w.t.Helper()
	w.writeMu.Lock()
	w.write(maxPartitions)
	w.writeMu.Unlock()
	w.catchUp()
}

// waitUntil polls condition for up to testbed.Patience, and returns the last error. Unlike
// testbed.Eventually it does not fail the test, so the caller can count a timeout as a broken promise.
func waitUntil(condition func() error) error {
	for deadline := time.Now().Add(testbed.Patience); ; time.Sleep(100 * time.Millisecond) {
		if err := condition(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}
