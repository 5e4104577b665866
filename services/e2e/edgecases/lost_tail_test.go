package edgecases

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// runSuggestedSeek waits for the log to name a seek of partition 0, and runs that seek.
func runSuggestedSeek(t *testing.T, p *testbed.Pipeline, run *testbed.Process, source, to string) {
	t.Helper()
	seek := "offsets seek --topic " + source + " --partition 0 --to " + to
	run.WaitForLog("shunt " + seek + `"`)
	if result := p.RunShunt(append(strings.Fields(seek), "--yes", "--wait")...); result.Code != 0 {
		t.Fatal(result)
	}
}

func TestAPartitionThatKafkaTruncatedHaltsUntilASeek(t *testing.T) {
	if testbed.Real() {
		t.Skip("needs a broker that reports a cut on request")
	}
	t.Parallel()
	env := newEmbeddedCluster(t, 2)
	source, cluster := env.CreateTopic("ODS", 1), env.Embedded.Kafka
	env.ProduceValues(source, maxwellInsert("fact", row(0)), maxwellInsert("fact", row(1)))
	p := env.Pipeline(splitPipeline)
	run := p.StartInOneProcess()
	p.WaitCaughtUp(source)

	// A new leader says that the old epoch ends at offset 1.
	if err := cluster.MoveTopicPartition(source, 0, 1-cluster.LeaderFor(source, 0)); err != nil {
		t.Fatal(err)
	}
	var fixed, told atomic.Bool
	cluster.ControlKey(kmsg.OffsetForLeaderEpoch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		resp := req.ResponseKind().(*kmsg.OffsetForLeaderEpochResponse)
		resp.Topics = []kmsg.OffsetForLeaderEpochResponseTopic{{Topic: source, Partitions: []kmsg.OffsetForLeaderEpochResponseTopicPartition{{EndOffset: 1}}}}
		return resp, nil, !fixed.Load()
	})
	overrideFetches(env, func(req *kmsg.FetchRequest) bool {
		return len(req.Topics) == 1 && req.Topics[0].Partitions[0].LastFetchedEpoch >= 0 && !told.Swap(true)
	}, func(p *kmsg.FetchResponseTopicPartition) { p.DivergingEpoch.EndOffset = 1 })
	run.WaitForLog("cut the partition back to offset 1")

	run.Kill()
	run.Start()
	run.WaitForLog("cut the partition back to offset 1")
	wantValues(t, env, row(0), row(1))
	fixed.Store(true)
	runSuggestedSeek(t, p, run, source, "1")
	env.ProduceValues(source, maxwellInsert("fact", row(2)))
	p.WaitCaughtUp(source)
	wantValues(t, env, row(0), row(1), row(1), row(2))
}

func TestRecordsThatTookTheOffsetsOfALostTailAreNotSkipped(t *testing.T) {
	testbed.NeedReal(t)
	t.Parallel()
	cluster := testbed.StartKafka(t, testbed.KafkaOptions{})
	env, broker := testbed.Connect(t, cluster.Brokers, testbed.StartRedis(t).URL()), cluster.Nodes[0]
	source := env.CreateTopic("ODS", 1)
	env.ProduceValues(source, maxwellInsert("fact", row(0)))
	env.ProduceValues(source, maxwellInsert("fact", row(1)), maxwellInsert("fact", row(2)))
	p := env.Pipeline(splitPipeline)
	run := p.StartInOneProcess()
	p.WaitCaughtUp(source)
	run.Stop()

	broker.Kill()
	cut := testbed.CutLastRecordBatch(t, broker.Dir, source, 0)
	broker.Start()
	broker.WaitReady()
	env.Kafka = env.Client()
	env.ProduceValues(source, maxwellInsert("fact", row(3)), maxwellInsert("fact", row(4)), maxwellInsert("fact", row(5)))

	run.Start()
	runSuggestedSeek(t, p, run, source, fmt.Sprint(cut))
	wantValues(t, env, row(0), row(1), row(2), row(3), row(4), row(5))
}
