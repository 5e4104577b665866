package edgecases

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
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
