package chaos_test

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/e2e/chaos"
	"github.com/shunt-cdc/shunt/services/e2e/chaos/history"
)

const pipeline = `
pipeline: "{prefix}%[1]s"
kafka: {commit_interval: 150ms}
sources: [{topic: "{prefix}%[1]s_ODS", format: maxwell}]
routes:
  - {name: facts, tables_from: FACT:TABLES, kafka: {topic: "{prefix}%[1]s_FACTS"}}
  - {name: blobs, tables: [blob], kafka: {topic: "{prefix}%[1]s_BLOBS"}}
  - {name: dimensions, tables: [user_info], redis: {key: "DIM:{TABLE}:{pk}"}}`

const (
	firstPartitions = 3
	sampleInterval  = 25 * time.Millisecond
)

// workloadRun is a pipeline under a load of numbered changes. A goroutine samples the sinks,
// and checks each sample against the history of the changes.
type workloadRun struct {
	*chaos.Harness
	loadGenerator
	t             *testing.T
	source, facts string
	producer      *kgo.Client
	// stop ends the load and the sampling.
	stop func()

	// snapshot is an earlier snapshot of Redis, taken while no seek was in progress.
	snapshot []byte
	// firstSeekable is the number of the earliest change that a seek may go back to.
	firstSeekable int
	// crossPartitionRows has the latest row, or "", of each key whose changes span partitions.
	crossPartitionRows map[string]string

	// mu guards history. A sample is taken and checked under mu.
	mu      sync.Mutex
	history *history.History
}

// newWorkloadRun starts a pipeline on an empty Redis, and returns once both ingests deliver records.
func newWorkloadRun(t *testing.T, servers *chaos.Servers, name string, seed uint64, options chaos.Options) *workloadRun {
	t.Helper()
	w := &workloadRun{
		t: t, history: history.New(), crossPartitionRows: map[string]string{}, Harness: servers.NewHarness(t, fmt.Sprintf(pipeline, name), options),
		rng: rand.New(rand.NewPCG(seed, seed)), partitions: firstPartitions, perTick: maxPartitions,
		source: servers.CreateTopic(name+"_ODS", firstPartitions), facts: servers.CreateTopic(name+"_FACTS", 2),
	}
	w.CreateTopic(name+"_BLOBS", 1, fmt.Sprint("max.message.bytes=", maxBlobBytes))
	w.RedisServer.Wipe()
	w.must(w.Redis.SAdd(t.Context(), "FACT:TABLES", "order_info").Err())
	w.producer = w.newProducer()
	reader := w.Client(kgo.ConsumeTopics(w.facts))
	ctx, cancel := context.WithCancel(t.Context())
	var tasks sync.WaitGroup
	tasks.Go(func() { w.produceLoad(ctx) })
	tasks.Go(func() { w.sampleSinks(ctx, reader) })
	w.stop = func() {
		cancel()
		tasks.Wait()
		reader.Close()
	}
	t.Cleanup(func() {
		cancel()
		w.producer.Close() // Otherwise the producer would retry for ever.
		w.stop()
	})
	w.Pipeline.Start()
	w.AwaitBalance()
	w.writeAndCatchUp()
	w.snapshot = w.RedisServer.Snapshot()
	return w
}

func (w *workloadRun) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *workloadRun) withHistory(use func(*history.History)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	use(w.history)
}

// expect records the result of a check that a fault makes itself. A non-nil err is a violation of the promise.
func (w *workloadRun) expect(p history.Promise, err error) {
	w.withHistory(func(h *history.History) { h.Expect(p, err == nil, "%v", err) })
}

func (w *workloadRun) nextNumber() (n int) {
	w.withHistory(func(h *history.History) { n = h.Next() })
	return n
}

// readSampleScript reads the offsets hash and the rows atomically. It is a script because a
// Redis that is out of memory refuses even reads within MULTI.
var readSampleScript = redis.NewScript(`return {redis.call('HGETALL', KEYS[1]), redis.call('MGET', unpack(KEYS, 2))}`)

// sampleSinks reads facts from Kafka and then samples Redis, until ctx ends. Because of that
// order, each sample is taken after all facts that the history has seen.
func (w *workloadRun) sampleSinks(ctx context.Context, reader *kgo.Client) {
	keys := []string{w.Pipeline.OffsetsKey(w.source)}
	for id := range maxPartitions * hotRows {
		keys = append(keys, dimensionKey(id))
	}
	for ctx.Err() == nil {
		polling, cancel := context.WithTimeout(ctx, sampleInterval)
		fetches := reader.PollFetches(polling)
		cancel()
		w.withHistory(func(h *history.History) {
			for fact := range fetches.RecordsAll() {
				h.RecordFact(string(fact.Value))
			}
			// The script fails while Redis is down. No sample is needed then, because no other reader
			// sees anything either.
			if reply, err := readSampleScript.Run(ctx, w.Redis, keys).Slice(); err == nil {
				h.Observe(history.Sample{Committed: offsetsOf(reply[0].([]any)), Rows: rowsOf(keys[1:], reply[1].([]any))})
			}
		})
	}
}

func offsetsOf(hash []any) map[int32]int64 {
	offsets := map[int32]int64{}
	for pair := range slices.Chunk(hash, 2) {
		partition, _ := strconv.Atoi(pair[0].(string))
		if offset, err := strconv.ParseInt(pair[1].(string), 10, 64); err == nil {
			offsets[int32(partition)] = offset
		}
	}
	return offsets
}

func rowsOf(keys []string, values []any) map[string]string {
	rows := map[string]string{}
	for i, value := range values {
		rows[keys[i]], _ = value.(string)
	}
	return rows
}

// committed returns a partition's field of the offsets hash.
func (w *workloadRun) committed(partition int32) int64 {
	w.t.Helper()
	offset, err := w.Redis.HGet(w.t.Context(), w.Pipeline.OffsetsKey(w.source), fmt.Sprint(partition)).Int64()
	w.must(err)
	return offset
}

// checkRedisRows returns an error unless Redis has the latest change of every key. The caller holds writeMu.
func (w *workloadRun) checkRedisRows() (err error) {
	w.withHistory(func(h *history.History) {
		keys := h.Keys()
		var values []any
		if values, err = w.Redis.MGet(w.t.Context(), keys...).Result(); err == nil {
			err = h.CheckFinalRows(rowsOf(keys, values))
		}
	})
	return cmp.Or(err, w.checkCrossPartitionRows())
}

// finish stops the load and the pipeline, and checks the final contents of the sinks.
func (w *workloadRun) finish() history.Report {
	w.t.Helper()
	w.pauseLoad()
	w.expect(history.NoLoss, w.checkRedisRows())
	w.Stop(w.Pipeline.Processes()...)
	w.stop()
	w.history.CheckKafka(values(w.Read(w.facts)), values(w.Pipeline.DeadLetters()))
	if len(w.history.Broken()) > 0 {
		w.saveTransactionLogs()
	}
	return w.history.Report
}

func values(records []*kgo.Record) []string {
	all := make([]string, len(records))
	for i, record := range records {
		all[i] = string(record.Value)
	}
	return all
}
