package traps

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/embedded"
	"github.com/shunt-cdc/shunt/services/internal/testbed"
	"github.com/shunt-cdc/shunt/services/internal/testbed/stored"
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

func TestAStreamFollowsItsLeadersWithoutReopening(t *testing.T) {
	if testbed.Real() {
		t.Skip("the chaos tests move real leaders")
	}
	t.Parallel()
	servers := must(embedded.Start(kfake.NumBrokers(3)))
	t.Cleanup(servers.Close)
	bed := testbed.On(t, servers.Brokers(), servers.RedisURL())
	source := bed.CreateTopic("ODS", 4)
	p := bed.Pipeline(split)
	run := p.StartAsOne()
	run.WaitForLog("stream open")
	var want []string
	for round := range int32(6) {
		if err := servers.Kafka.MoveTopicPartition(source, round%4, round%3); err != nil {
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
