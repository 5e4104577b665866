package e2e

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

func TestAnIngestSurvivesALateCopyOfItsOwnJoinGroup(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	if env.Embedded == nil {
		t.Skip("the chaos run does this to Apache Kafka")
	}
	source := env.CreateTopic("ODS", 1)
	p := env.Pipeline(`
sources: [{topic: "{prefix}ODS", format: json}]
routes: [{name: all, kafka: {topic: "{prefix}OUT"}}]`)
	delayed := make(chan *kmsg.JoinGroupRequest, 1)
	env.Embedded.Kafka.ControlKey(kmsg.JoinGroup.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		delayed <- req.(*kmsg.JoinGroupRequest)
		return nil, errors.New("the connection breaks"), true
	})
	p.Start()
	env.ProduceValues(source, `{"n":1}`)
	p.WaitCaughtUp(source)

	_, err := (<-delayed).RequestWith(t.Context(), env.Kafka)
	must(t, err)
	p.Service(testbed.Ingest).WaitForLog("joining the consumer group again")
	env.ProduceValues(source, `{"n":2}`)
	p.WaitCaughtUp(source)
	if got := env.Read(env.Name + "OUT"); len(got) != 2 {
		t.Errorf("%d outputs, want 2", len(got))
	}
}
