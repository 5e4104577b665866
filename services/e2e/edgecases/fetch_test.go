package edgecases

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed/stored"
)

func wantValuesInAnyOrder(t *testing.T, env *testbed.Env, want []string) {
	t.Helper()
	var got []string
	for _, record := range env.Read(env.Name + "OUT") {
		got = append(got, string(record.Value))
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("the output has %d records, which are not the %d wanted", len(got), len(want))
	}
}

func TestAStreamFollowsItsLeadersWithoutReopening(t *testing.T) {
	if testbed.Real() {
		t.Skip("the chaos tests move real leaders")
	}
	t.Parallel()
	env := newEmbeddedCluster(t, 3)
	source := env.CreateTopic("ODS", 4)
	p := env.Pipeline(splitPipeline)
	run := p.StartInOneProcess()
	run.WaitForLog("stream open")
	var want []string
	for round := range int32(6) {
		if err := env.Embedded.Kafka.MoveTopicPartition(source, round%4, round%3); err != nil {
			t.Fatal(err)
		}
		for number := range int32(4) {
			want = append(want, row(len(want)))
			env.Produce(&kgo.Record{Topic: source, Partition: number, Value: []byte(maxwellInsert("fact", want[len(want)-1]))})
		}
		p.WaitCaughtUp(source)
	}
	wantValuesInAnyOrder(t, env, want)
	if log := run.Log(); strings.Count(log, "stream open") != 1 || strings.Contains(log, "flowing again") {
		t.Errorf("the stream was opened again:\n%s", log)
	}
}

// A broker returns a record batch that exceeds the fetch request's size limit only for the
// first partition that has data.
func TestRecordBatchesOfEveryCodecAndSizeArriveFromInterleavedTopics(t *testing.T) {
	t.Parallel()
	env, rng := testbed.New(t), rand.New(rand.NewPCG(1, 0))
	sources := []string{env.CreateTopic("ODS", 3, "max.message.bytes=8000000"), env.CreateTopic("ODS2", 3, "max.message.bytes=8000000")}
	var want []string
	for _, codec := range stored.Codecs {
		writer := env.Client(kgo.ProducerBatchCompression(codec), kgo.ProducerBatchMaxBytes(8_000_000), kgo.ManualFlushing(), kgo.RecordPartitioner(kgo.ManualPartitioner()))
		for n := range 6 {
			for range []int{1, 30, 1500}[rng.IntN(3)] {
				want = append(want, fmt.Sprintf(`{"id":%d,"pad":%q}`, len(want), strings.Repeat(fmt.Sprint(rng.Uint64()), 50)))
				writer.Produce(t.Context(), &kgo.Record{Topic: sources[n%2], Partition: int32(n / 2), Value: []byte(maxwellInsert("fact", want[len(want)-1]))}, nil)
			}
		}
		if err := writer.Flush(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	p := env.Pipeline(strings.Replace(splitPipeline, "maxwell}]", `maxwell}, {topic: "{prefix}ODS2", format: maxwell}]`, 1))
	p.StartInOneProcess()
	p.WaitCaughtUp(sources...)
	wantValuesInAnyOrder(t, env, want)
}

func TestIngestLeavesAReplacedLeaderThatStillResponds(t *testing.T) {
	if testbed.Real() {
		t.Skip("needs a broker that is cut off from its cluster")
	}
	t.Parallel()
	env := newEmbeddedCluster(t, 2)
	source := env.CreateTopic("ODS", 1)
	old := env.Embedded.Kafka.LeaderFor(source, 0)
	var cutOff, asked atomic.Bool
	cutOff.Store(true)
	id := must(env.Admin.ListTopics(t.Context(), source))[source].ID
	overrideFetches(env, func(req *kmsg.FetchRequest) bool {
		return cutOff.Load() && env.Embedded.Kafka.CurrentNode() == old && len(req.Topics) == 1 && req.Topics[0].TopicID == id
	}, func(*kmsg.FetchResponseTopicPartition) {
		asked.Store(true)
		env.Embedded.Kafka.SleepControl(func() { time.Sleep(100 * time.Millisecond) })
	})
	p := env.Pipeline(splitPipeline)
	p.StartInOneProcess()
	testbed.Eventually(t, "a fetch", func() error { return map[bool]error{false: errors.New("none yet")}[asked.Load()] })
	if err := env.Embedded.Kafka.MoveTopicPartition(source, 0, 1-old); err != nil {
		t.Fatal(err)
	}
	env.ProduceValues(source, maxwellInsert("fact", row(1)))
	p.WaitCaughtUp(source)
	cutOff.Store(false)
	wantValues(t, env, row(1))
}
