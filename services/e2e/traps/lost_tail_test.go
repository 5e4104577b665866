package traps

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// runMend waits for the log to name a seek of partition 0, and runs that seek.
func runMend(t *testing.T, p *testbed.Pipeline, run *testbed.Process, source, to string) {
	t.Helper()
	mend := "offsets seek --topic " + source + " --partition 0 --to " + to
	run.WaitForLog("shunt " + mend + `"`)
	if result := p.Shunt(append(strings.Fields(mend), "--yes", "--wait")...); result.Code != 0 {
		t.Fatal(result)
	}
}

func TestAPartitionThatKafkaCutBackHaltsUntilASeek(t *testing.T) {
	if testbed.Real() {
		t.Skip("needs a broker that reports a cut on request")
	}
	t.Parallel()
	bed := onBrokers(t, 2)
	source, cluster := bed.CreateTopic("ODS", 1), bed.Embedded.Kafka
	bed.ProduceValues(source, change("fact", row(0)), change("fact", row(1)))
	p := bed.Pipeline(split)
	run := p.StartAsOne()
	p.WaitCaughtUp(source)

	// A new leader says that the old epoch ends at offset 1.
	if err := cluster.MoveTopicPartition(source, 0, 1-cluster.LeaderFor(source, 0)); err != nil {
		t.Fatal(err)
	}
	var mended, told atomic.Bool
	cluster.ControlKey(kmsg.OffsetForLeaderEpoch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		resp := req.ResponseKind().(*kmsg.OffsetForLeaderEpochResponse)
		resp.Topics = []kmsg.OffsetForLeaderEpochResponseTopic{{Topic: source, Partitions: []kmsg.OffsetForLeaderEpochResponseTopicPartition{{EndOffset: 1}}}}
		return resp, nil, !mended.Load()
	})
	answerFetches(bed, func(req *kmsg.FetchRequest) bool {
		return len(req.Topics) == 1 && req.Topics[0].Partitions[0].LastFetchedEpoch >= 0 && !told.Swap(true)
	}, func(p *kmsg.FetchResponseTopicPartition) { p.DivergingEpoch.EndOffset = 1 })
	run.WaitForLog("cut the partition back to offset 1")

	run.Kill()
	run.Start()
	run.WaitForLog("cut the partition back to offset 1")
	wantValues(t, bed, row(0), row(1))
	mended.Store(true)
	runMend(t, p, run, source, "1")
	bed.ProduceValues(source, change("fact", row(2)))
	p.WaitCaughtUp(source)
	wantValues(t, bed, row(0), row(1), row(1), row(2))
}

func TestRecordsThatTookTheOffsetsOfALostTailAreNotSkipped(t *testing.T) {
	testbed.NeedReal(t)
	t.Parallel()
	cluster := testbed.StartKafka(t, testbed.KafkaOptions{})
	bed, broker := testbed.On(t, cluster.Brokers, testbed.StartRedis(t).URL()), cluster.Nodes[0]
	source := bed.CreateTopic("ODS", 1)
	bed.ProduceValues(source, change("fact", row(0)))
	bed.ProduceValues(source, change("fact", row(1)), change("fact", row(2)))
	p := bed.Pipeline(split)
	run := p.StartAsOne()
	p.WaitCaughtUp(source)
	run.Stop()

	broker.Kill()
	cut := testbed.CutLastBatch(t, broker.Dir, source, 0)
	broker.Start()
	broker.WaitReady()
	bed.Kafka = bed.Client()
	bed.ProduceValues(source, change("fact", row(3)), change("fact", row(4)), change("fact", row(5)))

	run.Start()
	runMend(t, p, run, source, fmt.Sprint(cut))
	wantValues(t, bed, row(0), row(1), row(2), row(3), row(4), row(5))
}
