package e2e

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

func TestAnIngestOutlivesALateCopyOfItsOwnJoin(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	if bed.Embedded == nil {
		t.Skip("the chaos run does this to Apache Kafka")
	}
	source := bed.CreateTopic("ODS", 1)
	p := bed.Pipeline(`
sources: [{topic: "{bed}ODS", format: json}]
routes: [{name: all, kafka: {topic: "{bed}OUT"}}]`)
	delayed := make(chan *kmsg.JoinGroupRequest, 1)
	bed.Embedded.Kafka.ControlKey(kmsg.JoinGroup.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		delayed <- req.(*kmsg.JoinGroupRequest)
		return nil, errors.New("the connection breaks"), true
	})
	p.Start()
	bed.ProduceValues(source, `{"n":1}`)
	p.WaitCaughtUp(source)

	_, err := (<-delayed).RequestWith(t.Context(), bed.Kafka)
	must(t, err)
	p.Service(testbed.Ingest).WaitForLog("joining the consumer group again")
	bed.ProduceValues(source, `{"n":2}`)
	p.WaitCaughtUp(source)
	if got := bed.Read(bed.Name + "OUT"); len(got) != 2 {
		t.Errorf("%d outputs, want 2", len(got))
	}
}
