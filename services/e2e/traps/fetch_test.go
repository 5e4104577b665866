package traps

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/demo/embedded"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed/stored"
)

func wantValuesInAnyOrder(t *testing.T, bed *testbed.Bed, want []string) {
	t.Helper()
	var got []string
	for _, record := range bed.Read(bed.Name + "OUT") {
		got = append(got, string(record.Value))
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("the output has %d records, which are not the %d wanted", len(got), len(want))
	}
}

// onBrokers returns a bed on an embedded cluster.
func onBrokers(t testing.TB, n int) *testbed.Bed {
	servers := must(embedded.Start(kfake.NumBrokers(n)))
	t.Cleanup(servers.Close)
	bed := testbed.On(t, servers.Brokers(), servers.RedisURL())
	bed.Embedded = servers
	return bed
}

func TestAStreamFollowsItsLeadersWithoutReopening(t *testing.T) {
	if testbed.Real() {
		t.Skip("the chaos tests move real leaders")
	}
	t.Parallel()
	bed := onBrokers(t, 3)
	source := bed.CreateTopic("ODS", 4)
	p := bed.Pipeline(split)
	run := p.StartAsOne()
	run.WaitForLog("stream open")
	var want []string
	for round := range int32(6) {
		if err := bed.Embedded.Kafka.MoveTopicPartition(source, round%4, round%3); err != nil {
			t.Fatal(err)
		}
		for number := range int32(4) {
			want = append(want, row(len(want)))
			bed.Produce(&kgo.Record{Topic: source, Partition: number, Value: []byte(change("fact", want[len(want)-1]))})
		}
		p.WaitCaughtUp(source)
	}
	wantValuesInAnyOrder(t, bed, want)
	if log := run.Log(); strings.Count(log, "stream open") != 1 || strings.Contains(log, "flowing again") {
		t.Errorf("the stream was opened again:\n%s", log)
	}
}

// A broker sends a batch that is larger than a fetch only for the first partition that has any.
func TestBatchesOfEveryCodecAndSizeArriveFromInterleavedTopics(t *testing.T) {
	t.Parallel()
	bed, rng := testbed.New(t), rand.New(rand.NewPCG(1, 0))
	sources := []string{bed.CreateTopic("ODS", 3, "max.message.bytes=8000000"), bed.CreateTopic("ODS2", 3, "max.message.bytes=8000000")}
	var want []string
	for _, codec := range stored.Codecs {
		writer := bed.Client(kgo.ProducerBatchCompression(codec), kgo.ProducerBatchMaxBytes(8_000_000), kgo.ManualFlushing(), kgo.RecordPartitioner(kgo.ManualPartitioner()))
		for n := range 6 {
			for range []int{1, 30, 1500}[rng.IntN(3)] {
				want = append(want, fmt.Sprintf(`{"id":%d,"pad":%q}`, len(want), strings.Repeat(fmt.Sprint(rng.Uint64()), 50)))
				writer.Produce(t.Context(), &kgo.Record{Topic: sources[n%2], Partition: int32(n / 2), Value: []byte(change("fact", want[len(want)-1]))}, nil)
			}
		}
		if err := writer.Flush(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	p := bed.Pipeline(strings.Replace(split, "maxwell}]", `maxwell}, {topic: "{bed}ODS2", format: maxwell}]`, 1))
	p.StartAsOne()
	p.WaitCaughtUp(sources...)
	wantValuesInAnyOrder(t, bed, want)
}

// answerFetches gives each fetched partition the answer that fill makes, for as long as active says.
func answerFetches(bed *testbed.Bed, active func(*kmsg.FetchRequest) bool, fill func(*kmsg.FetchResponseTopicPartition)) {
	cluster := bed.Embedded.Kafka
	cluster.ControlKey(kmsg.Fetch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		if cluster.KeepControl(); !active(req.(*kmsg.FetchRequest)) {
			return nil, nil, false
		}
		resp := req.ResponseKind().(*kmsg.FetchResponse)
		for _, topic := range req.(*kmsg.FetchRequest).Topics {
			p := kmsg.NewFetchResponseTopicPartition()
			fill(&p)
			resp.Topics = append(resp.Topics, kmsg.FetchResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID, Partitions: []kmsg.FetchResponseTopicPartition{p}})
		}
		return resp, nil, true
	})
}

func TestALeaderThatAnswersOnAfterItWasReplacedIsLeft(t *testing.T) {
	if testbed.Real() {
		t.Skip("needs a broker that is cut off from its cluster")
	}
	t.Parallel()
	bed := onBrokers(t, 2)
	source := bed.CreateTopic("ODS", 1)
	old := bed.Embedded.Kafka.LeaderFor(source, 0)
	var cutOff, asked atomic.Bool
	cutOff.Store(true)
	id := must(bed.Admin.ListTopics(t.Context(), source))[source].ID
	answerFetches(bed, func(req *kmsg.FetchRequest) bool {
		return cutOff.Load() && bed.Embedded.Kafka.CurrentNode() == old && len(req.Topics) == 1 && req.Topics[0].TopicID == id
	}, func(*kmsg.FetchResponseTopicPartition) {
		asked.Store(true)
		bed.Embedded.Kafka.SleepControl(func() { time.Sleep(100 * time.Millisecond) })
	})
	p := bed.Pipeline(split)
	p.StartAsOne()
	testbed.Eventually(t, "a fetch", func() error { return map[bool]error{false: errors.New("none yet")}[asked.Load()] })
	if err := bed.Embedded.Kafka.MoveTopicPartition(source, 0, 1-old); err != nil {
		t.Fatal(err)
	}
	bed.ProduceValues(source, change("fact", row(1)))
	p.WaitCaughtUp(source)
	cutOff.Store(false)
	wantValues(t, bed, row(1))
}
