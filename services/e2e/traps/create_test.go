package traps

import (
	"flag"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/demo/embedded"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

var realTables = flag.Int("real-tables", 30, "how many new tables a real broker gets in one batch; 850 exceed its limit for one request")

const topicPerTable = `
sources: [{topic: "{bed}ODS", format: maxwell}]
routes: [{name: facts, kafka: {topic: "{bed}OUT_{table}"}}]`

// refuseTopics has the embedded broker answer POLICY_VIOLATION to a request for which refusal gives a message.
func refuseTopics(bed *testbed.Bed, refusal func(*kmsg.CreateTopicsRequest) string) {
	bed.Embedded.Kafka.ControlKey(kmsg.CreateTopics.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		bed.Embedded.Kafka.KeepControl()
		create, resp := req.(*kmsg.CreateTopicsRequest), req.ResponseKind().(*kmsg.CreateTopicsResponse)
		message := refusal(create)
		for _, topic := range create.Topics {
			resp.Topics = append(resp.Topics, kmsg.CreateTopicsResponseTopic{Topic: topic.Topic, ErrorCode: kerr.PolicyViolation.Code, ErrorMessage: &message})
		}
		return resp, nil, message != ""
	})
}

// limitedBed has a broker that gives a topic 12 partitions by default, and creates at most 10,000 topics and partitions at once.
func limitedBed(t *testing.T) (bed *testbed.Bed, tables int) {
	const partitions, limit = 12, 10_000
	if testbed.Real() {
		kafka := testbed.StartKafka(t, testbed.KafkaOptions{Properties: []string{fmt.Sprint("num.partitions=", partitions)}})
		return testbed.On(t, kafka.Brokers, testbed.StartRedis(t).URL()), *realTables
	}
	servers := must(embedded.Start(kfake.DefaultNumPartitions(partitions)))
	t.Cleanup(servers.Close)
	bed = testbed.On(t, servers.Brokers(), servers.RedisURL())
	bed.Embedded = servers
	refuseTopics(bed, func(req *kmsg.CreateTopicsRequest) string {
		if len(req.Topics)*(1+partitions) > limit {
			return "too many records for one operation"
		}
		return ""
	})
	return bed, 850
}

func TestManyNewTopicsInOneBatchAreCreated(t *testing.T) {
	for name, settings := range map[string]string{"partitions given": "kafka: {partitions: 12}", "the broker's default": ""} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed, tables := limitedBed(t)
			source := bed.CreateTopic("ODS", 1)
			var messages []string
			for id := range tables {
				messages = append(messages, change(fmt.Sprint("t", id), row(id)))
			}
			bed.ProduceValues(source, messages...)
			p := bed.Pipeline(settings + topicPerTable)
			p.StartAsOne()
			p.WaitCaughtUp(source)
			reader, seen := bed.Client(kgo.ConsumeRegex(), kgo.ConsumeTopics(bed.Name+"OUT_.*")), map[string]int{}
			testbed.Eventually(t, "a record in each topic", func() error {
				for record := range reader.PollFetches(nil).RecordsAll() { //nolint:staticcheck // Nil means not to wait.
					if seen[record.Topic]++; seen[record.Topic] > 1 {
						t.Fatalf("%s has a second record", record.Topic)
					}
				}
				if len(seen) < tables {
					return fmt.Errorf("%d have one", len(seen))
				}
				return nil
			})
			if n := len(bed.EndOffsets(bed.Name + "OUT_t1")); n != 12 {
				t.Errorf("a topic has %d partitions", n)
			}
		})
	}
}

// The transaction would time out while the brokers work.
func TestNoTransactionIsOpenWhileTopicsAreCreated(t *testing.T) {
	if testbed.Real() {
		t.Skip("needs a broker that holds a chosen request")
	}
	t.Parallel()
	bed := testbed.New(t)
	source := bed.CreateTopic("ODS", 1)
	var messages []string
	for id := range 10_000 { // Several batches.
		messages = append(messages, change("old", row(id)))
	}
	bed.ProduceValues(source, append(messages, change("new", row(0)))...)
	p := bed.Pipeline("kafka: {commit_interval: 2s}" + topicPerTable)
	var open atomic.Int32
	cluster := bed.Embedded.Kafka
	cluster.ControlKey(kmsg.CreateTopics.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		cluster.SleepControl(func() {
			listed, _ := bed.Admin.ListTransactions(t.Context(), nil, []string{"Ongoing"})
			open.Add(int32(len(listed)))
		})
		return nil, nil, false
	})
	p.StartAsOne()
	p.WaitCaughtUp(source)
	if old, fresh := len(bed.Read(bed.Name+"OUT_old")), len(bed.Read(bed.Name+"OUT_new")); old != len(messages) || fresh != 1 || open.Load() > 0 {
		t.Errorf("%d and %d records arrived, and %d transactions were open", old, fresh, open.Load())
	}
}

func TestACreateTopicPolicyHoldsTheFlowAndIsNamed(t *testing.T) {
	if testbed.Real() {
		t.Skip("needs a broker with a policy")
	}
	t.Parallel()
	bed := testbed.New(t)
	source := bed.CreateTopic("ODS", 1)
	var allowed atomic.Bool
	refuseTopics(bed, func(req *kmsg.CreateTopicsRequest) string {
		if !allowed.Load() && strings.HasSuffix(req.Topics[0].Topic, "OUT") {
			return "a topic needs three replicas"
		}
		return ""
	})
	bed.ProduceValues(source, change("fact", row(1)))
	p := bed.Pipeline(split)
	run := p.StartAsOne()
	run.WaitForLog("creating Kafka topic " + bed.Name + "OUT: POLICY_VIOLATION")
	run.WaitForLog("a topic needs three replicas")
	allowed.Store(true)
	p.WaitCaughtUp(source)
	wantValues(t, bed, row(1))
}
