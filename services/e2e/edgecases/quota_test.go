package edgecases

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// throttleProducers has the embedded broker accept each of Shunt's produce requests, and add
// a throttle time to the response, as a quota would.
func throttleProducers(t *testing.T, env *testbed.Env, bytesPerSecond int) {
	// A control function cannot change the broker's response. So the function forwards the
	// request to the broker itself, and recognises the forwarded request by this timeout.
	const forwarded = 7 * time.Second
	cluster, broker := env.Embedded.Kafka, env.Client(kgo.ProduceRequestTimeout(forwarded)).SeedBrokers()[0]
	cluster.ControlKey(kmsg.Produce.Int16(), func(req kmsg.Request) (_ kmsg.Response, err error, _ bool) {
		produce := *req.(*kmsg.ProduceRequest)
		if cluster.KeepControl(); produce.TransactionID == nil || produce.TimeoutMillis == int32(forwarded.Milliseconds()) {
			return nil, nil, false
		}
		produce.TimeoutMillis = int32(forwarded.Milliseconds())
		var resp *kmsg.ProduceResponse
		if cluster.SleepControl(func() { resp, err = produce.RequestWith(t.Context(), broker) }); err != nil {
			return nil, err, true
		}
		cluster.KeepControl()
		resp.Version, resp.ThrottleMillis = req.GetVersion(), int32(len(produce.AppendTo(nil))*1000/bytesPerSecond)
		return resp, nil, true
	})
}

func setQuota(t *testing.T, env *testbed.Env, p *testbed.Pipeline, quota string, value float64) {
	results := must(env.Admin.AlterClientQuotas(t.Context(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: new("shunt-" + p.Name)}}, Ops: []kadm.AlterClientQuotaOp{{Key: quota, Value: value}},
	}}))
	if results[0].Err != nil {
		t.Fatal(results[0].Err)
	}
}

// produceBacklog writes facts of about 1 KB, and returns their rows.
func produceBacklog(env *testbed.Env, source string, facts int) (rows []string) {
	var messages []string
	for id := range facts {
		rows = append(rows, fmt.Sprintf(`{"id":%d,"pad":%q}`, id, strings.Repeat("x", 1000)))
		messages = append(messages, maxwellInsert("fact", rows[id]))
	}
	env.ProduceValues(source, messages...)
	return rows
}

func wantRows(t *testing.T, env *testbed.Env, want []string) {
	t.Helper()
	got := env.Read(env.Name + "OUT")
	if !slices.EqualFunc(got, want, func(r *kgo.Record, row string) bool { return string(r.Value) == row }) {
		t.Errorf("%d records are not the %d sent, in order", len(got), len(want))
	}
}

func TestABacklogAdvancesUnderAProducerQuota(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	source := env.CreateTopic("ODS", 1)
	want := produceBacklog(env, source, 10_000)
	p := env.Pipeline("kafka: {compression: none}" + splitPipeline)
	if testbed.Real() {
		setQuota(t, env, p, "producer_byte_rate", 256<<10)
	} else {
		p.Write("kafka: {compression: none, session_timeout: 2s}" + splitPipeline)
		throttleProducers(t, env, 2<<20)
	}
	run := p.StartInOneProcess()
	p.WaitCaughtUp(source)
	wantRows(t, env, want)
	run.WaitForLog("over the quota producer_byte_rate")
}

func TestStatusNamesTheQuotaThatFailsAStream(t *testing.T) {
	if testbed.Real() {
		t.Skip("a real broker lets ten seconds' bytes through at first")
	}
	t.Parallel()
	env := testbed.New(t)
	source := env.CreateTopic("ODS", 1)
	env.CreateTopic("OUT", 1, "max.message.bytes=2000") // One request for each record.
	produceBacklog(env, source, 100)
	throttleProducers(t, env, 1000)
	p := env.Pipeline("kafka: {compression: none, session_timeout: 2s}" + splitPipeline)
	p.StartInOneProcess()
	testbed.Eventually(t, "the status to name the quota", func() error {
		if status := p.RunShunt("status"); !strings.Contains(status.Stdout, "producer_byte_rate") {
			return errors.New(status.Stdout + status.Stderr)
		}
		return nil
	})
}

func TestAThrottledFetchNamesTheQuota(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	source := env.CreateTopic("ODS", 1)
	produceBacklog(env, source, 10_000)
	p := env.Pipeline(splitPipeline)
	if testbed.Real() {
		setQuota(t, env, p, "consumer_byte_rate", 20_000)
	} else {
		id := env.Embedded.Kafka.TopicInfo(source).TopicID
		env.Embedded.Kafka.ControlKey(kmsg.Fetch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			env.Embedded.Kafka.KeepControl()
			resp := req.ResponseKind().(*kmsg.FetchResponse)
			resp.ThrottleMillis = 100
			return resp, nil, slices.ContainsFunc(req.(*kmsg.FetchRequest).Topics, func(t kmsg.FetchRequestTopic) bool { return t.TopicID == id })
		})
	}
	p.StartInOneProcess().WaitForLog("over the quota consumer_byte_rate")
}
