package edgecases

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// The sink continues with later records while a produce request is in flight, so it learns of a refusal late.
func TestARefusedRequestOfALongRoundLosesNothing(t *testing.T) {
	if testbed.Real() {
		t.Skip("needs a broker that refuses a chosen request")
	}
	for name, refusal := range map[string]*kerr.Error{"for good": kerr.InvalidRecord, "for now": kerr.NotEnoughReplicas} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := testbed.New(t)
			source := env.CreateTopic("ODS", 1)
			var want, messages []string
			for id := range 12_000 {
				want = append(want, fmt.Sprintf(`{"id":%d,"pad":%q}`, id, strings.Repeat(fmt.Sprint(id, " "), 400)))
				messages = append(messages, maxwellInsert("fact", want[id]))
			}
			env.ProduceValues(source, messages...)
			var requests atomic.Int32
			env.Embedded.Kafka.ControlKey(kmsg.Produce.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
				if env.Embedded.Kafka.KeepControl(); requests.Add(1) != 4 {
					return nil, nil, false
				}
				resp := req.ResponseKind().(*kmsg.ProduceResponse)
				for _, topic := range req.(*kmsg.ProduceRequest).Topics {
					resp.Topics = append(resp.Topics, kmsg.ProduceResponseTopic{
						Topic: topic.Topic, TopicID: topic.TopicID, Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: refusal.Code}},
					})
				}
				return resp, nil, true
			})
			p := env.Pipeline(splitPipeline)
			p.StartInOneProcess()
			p.WaitCaughtUp(source)
			var got []string
			for _, record := range env.Read(env.Name + "OUT") {
				got = append(got, string(record.Value))
			}
			if !slices.Equal(got, want) || requests.Load() < 10 {
				t.Errorf("%d records in %d requests are not the %d sent, in order", len(got), requests.Load(), len(want))
			}
		})
	}
}

// The test's client partitions keys as Java's producer does, and decodes what Shunt's own encoder wrote.
func TestEachCodecGivesRecordsOnTheirKeysPartitions(t *testing.T) {
	t.Parallel()
	for _, codec := range []string{"snappy", "lz4", "zstd", "gzip", "none"} {
		t.Run(codec, func(t *testing.T) {
			t.Parallel()
			env := testbed.New(t)
			source, out := env.CreateTopic("ODS", 1), env.CreateTopic("OUT", 7, "max.message.bytes=100000")
			rows := produceBacklog(env, source, 3000)
			p := env.Pipeline("kafka: {compression: " + codec + "}" + splitPipeline)
			p.StartInOneProcess()
			p.WaitCaughtUp(source)

			want, got, partitioner := map[int32][]string{}, map[int32][]string{}, kgo.StickyKeyPartitioner(nil).ForTopic(out)
			for id, row := range rows {
				partition := int32(partitioner.Partition(&kgo.Record{Key: fmt.Append(nil, id)}, 7))
				want[partition] = append(want[partition], fmt.Sprint(id, " insert ", row))
			}
			for _, r := range env.Read(out) {
				got[r.Partition] = append(got[r.Partition], fmt.Sprintf("%s %s %s", r.Key, testbed.Header(r, "op"), r.Value))
			}
			if !maps.EqualFunc(got, want, slices.Equal) {
				t.Errorf("the partitions do not hold their keys' records in order")
			}
		})
	}
}

func TestAMovedLeaderGetsTheRestOfTheRecordsWithoutANewStream(t *testing.T) {
	t.Parallel()
	env := newEmbeddedCluster(t, 3)
	source, out := env.CreateTopic("ODS", 1), env.CreateTopic("OUT", 1)
	p := env.Pipeline(splitPipeline)
	run := p.StartInOneProcess()
	var want []string
	for id := range 4 {
		want = append(want, row(id))
		env.ProduceValues(source, maxwellInsert("fact", row(id)))
		p.WaitCaughtUp(source)
		if err := env.Embedded.Kafka.MoveTopicPartition(out, 0, (env.Embedded.Kafka.LeaderFor(out, 0)+1)%3); err != nil {
			t.Fatal(err)
		}
	}
	wantValues(t, env, want...)
	if streams := strings.Count(run.Log(), "stream open"); streams != 1 {
		t.Errorf("%d streams were opened", streams)
	}
}

func TestABacklogFitsATopicThatStoresNoCompression(t *testing.T) {
	testbed.NeedReal(t)
	t.Parallel()
	env := testbed.New(t)
	source := env.CreateTopic("ODS", 1)
	env.CreateTopic("OUT", 1, "compression.type=uncompressed")
	want := produceBacklog(env, source, 5000)
	p := env.Pipeline(splitPipeline)
	p.StartInOneProcess()
	p.WaitCaughtUp(source)
	wantRows(t, env, want)
}

func TestKeysFollowTheNewPartitionsOfARecreatedOutputTopic(t *testing.T) {
	if testbed.Real() && os.Getenv("SHUNT_TEST_TRANSACTION_VERSION") == "1" {
		t.Skip("only transaction version 2 sends topic ids with each record batch")
	}
	t.Parallel()
	env := testbed.New(t)
	source, out := env.CreateTopic("ODS", 1), env.CreateTopic("OUT", 3)
	p := env.Pipeline(splitPipeline)
	p.StartInOneProcess()
	produceBacklog(env, source, 30)
	p.WaitCaughtUp(source)
	must(env.Admin.DeleteTopic(t.Context(), out))
	testbed.Eventually(t, "the topic to be created again", func() error {
		_, err := env.Admin.CreateTopic(t.Context(), 5, -1, nil, out)
		return err
	})
	produceBacklog(env, source, 30)
	p.WaitCaughtUp(source)
	env.Admin = kadm.NewClient(env.Client()) // The earlier client has cached the old topic.
	records, partitioner := env.Read(out), kgo.StickyKeyPartitioner(nil).ForTopic(out)
	misplaced := func(r *kgo.Record) bool { return int(r.Partition) != partitioner.Partition(r, 5) }
	if len(records) != 30 || slices.ContainsFunc(records, misplaced) {
		t.Errorf("of %d records, some are missing or on the old topic's partitions", len(records))
	}
}

func TestAnEmptyHeaderIsNotNull(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	source := env.CreateTopic("ODS", 1)
	p := env.Pipeline(`{sources: [{topic: "{prefix}ODS", format: maxwell}], routes: [{name: r, kafka: {topic: "{prefix}OUT", headers: {op: "{schema}"}}}]}`)
	p.Start()
	env.ProduceValues(source, maxwellInsert("fact", row(1)))
	p.WaitCaughtUp(source)
	if headers := env.Read(env.Name + "OUT")[0].Headers; len(headers) != 1 || headers[0].Value == nil || len(headers[0].Value) > 0 {
		t.Errorf("the headers are %#v", headers)
	}
}
