package edgecases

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
sources: [{topic: "{prefix}ODS", format: maxwell}]
routes: [{name: facts, kafka: {topic: "{prefix}OUT_{table}"}}]`

// refuseTopics has the embedded broker respond with POLICY_VIOLATION to each CreateTopics
// request for which refusal returns a message.
func refuseTopics(env *testbed.Env, refusal func(*kmsg.CreateTopicsRequest) string) {
	env.Embedded.Kafka.ControlKey(kmsg.CreateTopics.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		env.Embedded.Kafka.KeepControl()
		create, resp := req.(*kmsg.CreateTopicsRequest), req.ResponseKind().(*kmsg.CreateTopicsResponse)
		message := refusal(create)
		for _, topic := range create.Topics {
			resp.Topics = append(resp.Topics, kmsg.CreateTopicsResponseTopic{Topic: topic.Topic, ErrorCode: kerr.PolicyViolation.Code, ErrorMessage: &message})
		}
		return resp, nil, message != ""
	})
}

// newClusterWithCreateLimit starts a broker that gives a topic 12 partitions by default, and creates at most
// 10,000 topics and partitions in one request. It also returns the number of tables that the test should use.
func newClusterWithCreateLimit(t *testing.T) (env *testbed.Env, tables int) {
	const partitions, limit = 12, 10_000
	if testbed.Real() {
		kafka := testbed.StartKafka(t, testbed.KafkaOptions{Properties: []string{fmt.Sprint("num.partitions=", partitions)}})
		return testbed.Connect(t, kafka.Brokers, testbed.StartRedis(t).URL()), *realTables
	}
	servers := must(embedded.Start(kfake.DefaultNumPartitions(partitions)))
	t.Cleanup(servers.Close)
	env = testbed.Connect(t, servers.Brokers(), servers.RedisURL())
	env.Embedded = servers
	refuseTopics(env, func(req *kmsg.CreateTopicsRequest) string {
		if len(req.Topics)*(1+partitions) > limit {
			return "too many records for one operation"
		}
		return ""
	})
	return env, 850
}

func TestManyNewTopicsInOneBatchAreCreated(t *testing.T) {
	for name, settings := range map[string]string{"partitions given": "kafka: {partitions: 12}", "the broker's default": ""} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env, tables := newClusterWithCreateLimit(t)
			source := env.CreateTopic("ODS", 1)
			var messages []string
			for id := range tables {
				messages = append(messages, maxwellInsert(fmt.Sprint("t", id), row(id)))
			}
			env.ProduceValues(source, messages...)
			p := env.Pipeline(settings + topicPerTable)
			p.StartInOneProcess()
			p.WaitCaughtUp(source)
			reader, seen := env.Client(kgo.ConsumeRegex(), kgo.ConsumeTopics(env.Name+"OUT_.*")), map[string]int{}
			testbed.Eventually(t, "a record in each topic", func() error {
				for record := range reader.PollFetches(nil).RecordsAll() { //nolint:staticcheck // A nil context makes the poll return at once.
					if seen[record.Topic]++; seen[record.Topic] > 1 {
						t.Fatalf("%s has a second record", record.Topic)
					}
				}
				if len(seen) < tables {
					return fmt.Errorf("%d have one", len(seen))
				}
				return nil
			})
			if n := len(env.EndOffsets(env.Name + "OUT_t1")); n != 12 {
				t.Errorf("a topic has %d partitions", n)
			}
		})
	}
}

// An open transaction could time out while the brokers create the topics.
func TestNoTransactionIsOpenWhileTopicsAreCreated(t *testing.T) {
	if testbed.Real() {
		t.Skip("needs a broker that holds a chosen request")
	}
	t.Parallel()
	env := testbed.New(t)
	source := env.CreateTopic("ODS", 1)
	var messages []string
	for id := range 10_000 { // Several batches.
		messages = append(messages, maxwellInsert("old", row(id)))
	}
	env.ProduceValues(source, append(messages, maxwellInsert("new", row(0)))...)
	p := env.Pipeline("kafka: {commit_interval: 2s}" + topicPerTable)
	var open atomic.Int32
	cluster := env.Embedded.Kafka
	cluster.ControlKey(kmsg.CreateTopics.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		cluster.SleepControl(func() {
			listed, _ := env.Admin.ListTransactions(t.Context(), nil, []string{"Ongoing"})
			open.Add(int32(len(listed)))
		})
		return nil, nil, false
	})
	p.StartInOneProcess()
	p.WaitCaughtUp(source)
	if old, fresh := len(env.Read(env.Name+"OUT_old")), len(env.Read(env.Name+"OUT_new")); old != len(messages) || fresh != 1 || open.Load() > 0 {
		t.Errorf("%d and %d records arrived, and %d transactions were open", old, fresh, open.Load())
	}
}

func TestACreateTopicPolicyHoldsTheFlowAndIsNamed(t *testing.T) {
	if testbed.Real() {
		t.Skip("needs a broker with a policy")
	}
	t.Parallel()
	env := testbed.New(t)
	source := env.CreateTopic("ODS", 1)
	var allowed atomic.Bool
	refuseTopics(env, func(req *kmsg.CreateTopicsRequest) string {
		if !allowed.Load() && strings.HasSuffix(req.Topics[0].Topic, "OUT") {
			return "a topic needs three replicas"
		}
		return ""
	})
	env.ProduceValues(source, maxwellInsert("fact", row(1)))
	p := env.Pipeline(splitPipeline)
	run := p.StartInOneProcess()
	run.WaitForLog("creating Kafka topic " + env.Name + "OUT: POLICY_VIOLATION")
	run.WaitForLog("a topic needs three replicas")
	allowed.Store(true)
	p.WaitCaughtUp(source)
	wantValues(t, env, row(1))
}
