package edgecases

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/demo/embedded"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

const splitPipeline = `
sources: [{topic: "{prefix}ODS", format: maxwell}]
routes:
  - {name: facts, tables: fact, kafka: {topic: "{prefix}OUT"}}
  - {name: dims, tables: dim, redis: {key: "DIM:{pk}"}}`

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// wantValues fails the test unless the topic OUT holds exactly these values, in order.
func wantValues(t *testing.T, env *testbed.Env, want ...string) {
	t.Helper()
	var got []string
	for _, record := range env.Read(env.Name + "OUT") {
		got = append(got, string(record.Value))
	}
	if strings.Join(got, " ") != strings.Join(want, " ") {
		t.Errorf("the output is %q, want %q", got, want)
	}
}

func maxwellInsert(table, row string) string {
	return fmt.Sprintf(`{"database":"d","table":%q,"type":"insert","ts":1,"data":%s}`, table, row)
}

func row(id int) string { return fmt.Sprintf(`{"id":%d}`, id) }

// newEmbeddedCluster returns a test environment on an embedded cluster of n brokers.
func newEmbeddedCluster(t testing.TB, n int) *testbed.Env {
	servers := must(embedded.Start(kfake.NumBrokers(n)))
	t.Cleanup(servers.Close)
	env := testbed.Connect(t, servers.Brokers(), servers.RedisURL())
	env.Embedded = servers
	return env
}

// overrideFetches replaces the embedded broker's response to each fetch request for which
// active returns true. The response has one partition for each topic, which fill sets.
func overrideFetches(env *testbed.Env, active func(*kmsg.FetchRequest) bool, fill func(*kmsg.FetchResponseTopicPartition)) {
	cluster := env.Embedded.Kafka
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
