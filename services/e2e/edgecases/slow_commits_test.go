package edgecases

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/bench/report"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// delayCommits has the embedded brokers call wait before they end a transaction.
func delayCommits(env *testbed.Env, wait func()) {
	cluster := env.Embedded.Kafka
	cluster.ControlKey(kmsg.EndTxn.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		cluster.SleepControl(wait)
		return nil, nil, false
	})
}

// If each record became its own batch, the queued batches would need many slow commits, while more records arrived.
func TestLightTrafficTakesFewerFetchesWhileACommitIsSlow(t *testing.T) {
	if testbed.Real() {
		t.Skip("needs a broker that holds a commit")
	}
	t.Parallel()
	env := testbed.New(t)
	source := env.CreateTopic("ODS", 1)
	p := env.Pipeline(splitPipeline)
	p.StartInOneProcess().WaitForLog("stream open")
	held := make(chan struct{})
	release := sync.OnceFunc(func() { close(held) })
	defer release()
	delayCommits(env, func() { <-held })
	var fetches atomic.Int32
	overrideFetches(env, func(*kmsg.FetchRequest) bool { fetches.Add(1); return false }, nil)
	writer := env.Client(kgo.ProducerLinger(0))
	var want []string
	for tick := time.Tick(10 * time.Millisecond); len(want) < 300; <-tick {
		want = append(want, row(len(want)))
		must(writer.ProduceSync(t.Context(), &kgo.Record{Topic: source, Value: []byte(maxwellInsert("fact", want[len(want)-1]))}).First())
	}
	if n := int(fetches.Load()); n > len(want)/2 {
		t.Errorf("%d records took %d fetches", len(want), n)
	}
	release()
	p.WaitCaughtUp(source)
	wantValues(t, env, want...)
}

// BenchmarkSlowCommits measures the latency of light traffic when each commit is slow, as on
// a busy or distant cluster.
func BenchmarkSlowCommits(b *testing.B) {
	for _, brokers := range []int{1, 3} {
		for _, delay := range []time.Duration{0, 100 * time.Millisecond, 500 * time.Millisecond} {
			b.Run(fmt.Sprintf("brokers=%d/commit=%s", brokers, delay), func(b *testing.B) { benchmarkLightTraffic(b, brokers, delay) })
		}
	}
}

func benchmarkLightTraffic(b *testing.B, brokers int, delay time.Duration) {
	const records, gap = 2000, 5 * time.Millisecond
	env := newEmbeddedCluster(b, brokers)
	cluster, source := env.Embedded.Kafka, env.CreateTopic("ODS", int32(brokers))
	for number := range int32(brokers) {
		if err := cluster.MoveTopicPartition(source, number, number); err != nil {
			b.Fatal(err)
		}
	}
	delayCommits(env, func() { time.Sleep(delay) })
	reader := env.Client(kgo.ConsumeTopics(env.CreateTopic("OUT", 1)))
	writer := env.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))
	env.Pipeline(splitPipeline).StartInOneProcess().WaitForLog("stream open")
	began := time.Now()
	go func() {
		for id := range records {
			time.Sleep(time.Until(began.Add(time.Duration(id) * gap)))
			writer.Produce(b.Context(), &kgo.Record{Topic: source, Partition: int32(id % brokers), Value: []byte(maxwellInsert("fact", row(id)))}, nil)
		}
	}()
	var latencies report.Sample
	for len(latencies) < records {
		fetches := reader.PollFetches(b.Context())
		if err := fetches.Err(); err != nil {
			b.Fatal(err)
		}
		for fact := range fetches.RecordsAll() {
			id := must(strconv.Atoi(strings.Trim(string(fact.Value), `{"id:}`)))
			latencies = append(latencies, float64((time.Since(began) - time.Duration(id)*gap).Milliseconds()))
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(latencies.Median(), "p50-ms")
	b.ReportMetric(latencies.Percentile(99), "p99-ms")
}
