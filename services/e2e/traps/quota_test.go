package traps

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

// throttleProducers has the embedded broker take each of Shunt's produce requests, and then ask it to wait as a quota would.
func throttleProducers(t *testing.T, bed *testbed.Bed, bytesPerSecond int) {
	// A control function cannot change the broker's answer, so it sends the request again, marked by this timeout.
	const forwarded = 7 * time.Second
	cluster, broker := bed.Embedded.Kafka, bed.Client(kgo.ProduceRequestTimeout(forwarded)).SeedBrokers()[0]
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

func setQuota(t *testing.T, bed *testbed.Bed, p *testbed.Pipeline, quota string, value float64) {
	results := must(bed.Admin.AlterClientQuotas(t.Context(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: new("shunt-" + p.Name)}}, Ops: []kadm.AlterClientQuotaOp{{Key: quota, Value: value}},
	}}))
	if results[0].Err != nil {
		t.Fatal(results[0].Err)
	}
}

// produceBacklog writes facts of about 1 KB, and returns their rows.
func produceBacklog(bed *testbed.Bed, source string, facts int) (rows []string) {
	var messages []string
	for id := range facts {
		rows = append(rows, fmt.Sprintf(`{"id":%d,"pad":%q}`, id, strings.Repeat("x", 1000)))
		messages = append(messages, change("fact", rows[id]))
	}
	bed.ProduceValues(source, messages...)
	return rows
}

func wantRows(t *testing.T, bed *testbed.Bed, want []string) {
	t.Helper()
	got := bed.Read(bed.Name + "OUT")
	if !slices.EqualFunc(got, want, func(r *kgo.Record, row string) bool { return string(r.Value) == row }) {
		t.Errorf("%d records are not the %d sent, in order", len(got), len(want))
	}
}

func TestABacklogAdvancesUnderAProducerQuota(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	source := bed.CreateTopic("ODS", 1)
	want := produceBacklog(bed, source, 10_000)
	p := bed.Pipeline("kafka: {compression: none}" + split)
	if testbed.Real() {
		setQuota(t, bed, p, "producer_byte_rate", 256<<10)
	} else {
		p.Write("kafka: {compression: none, session_timeout: 2s}" + split)
		throttleProducers(t, bed, 2<<20)
	}
	run := p.StartAsOne()
	p.WaitCaughtUp(source)
	wantRows(t, bed, want)
	run.WaitForLog("over the quota producer_byte_rate")
}

func TestStatusNamesTheQuotaThatFailsAStream(t *testing.T) {
	if testbed.Real() {
		t.Skip("a real broker lets ten seconds' bytes through at first")
	}
	t.Parallel()
	bed := testbed.New(t)
	source := bed.CreateTopic("ODS", 1)
	bed.CreateTopic("OUT", 1, "max.message.bytes=2000") // One request for each record.
	produceBacklog(bed, source, 100)
	throttleProducers(t, bed, 1000)
	p := bed.Pipeline("kafka: {compression: none, session_timeout: 2s}" + split)
	p.StartAsOne()
	testbed.Eventually(t, "the status to name the quota", func() error {
		if status := p.Shunt("status"); !strings.Contains(status.Stdout, "producer_byte_rate") {
			return errors.New(status.Stdout + status.Stderr)
		}
		return nil
	})
}

func TestAThrottledFetchNamesTheQuota(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	source := bed.CreateTopic("ODS", 1)
	produceBacklog(bed, source, 10_000)
	p := bed.Pipeline(split)
	if testbed.Real() {
		setQuota(t, bed, p, "consumer_byte_rate", 20_000)
	} else {
		id := bed.Embedded.Kafka.TopicInfo(source).TopicID
		bed.Embedded.Kafka.ControlKey(kmsg.Fetch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			bed.Embedded.Kafka.KeepControl()
			resp := req.ResponseKind().(*kmsg.FetchResponse)
			resp.ThrottleMillis = 100
			return resp, nil, slices.ContainsFunc(req.(*kmsg.FetchRequest).Topics, func(t kmsg.FetchRequestTopic) bool { return t.TopicID == id })
		})
	}
	p.StartAsOne().WaitForLog("over the quota consumer_byte_rate")
}
