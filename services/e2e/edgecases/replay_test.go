package edgecases

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// replayStream is a Deliver stream on which the test acts as a router that replays one dead letter.
type replayStream struct {
	*testbed.Env
	peer publisherv1.Publisher_DeliverClient
}

// startPublisher starts a publisher. Each call of fence opens a new replay stream, which fences the earlier streams.
func startPublisher(t *testing.T) (fence func() replayStream) {
	t.Parallel()
	env := testbed.New(t)
	service := env.Pipeline(splitPipeline).Service(testbed.Publisher)
	service.Start()
	publisher := publisherv1.NewPublisherClient(service.Dial())
	return func() replayStream {
		r := replayStream{env, must(publisher.Deliver(t.Context()))}
		must(r.call(&publisherv1.DeliverRequest{Kind: &publisherv1.DeliverRequest_Fence{Fence: &publisherv1.Fence{}}}))
		return r
	}
}

func (r replayStream) call(request *publisherv1.DeliverRequest) (*publisherv1.DeliverResponse, error) {
	_ = r.peer.Send(request)
	return r.peer.Recv()
}

func (r replayStream) watch() {
	must(r.call(&publisherv1.DeliverRequest{Kind: &publisherv1.DeliverRequest_Watch{Watch: &publisherv1.Watch{Keys: [][]byte{[]byte("DIM:1")}}}}))
}

func (r replayStream) write(value string) (*publisherv1.DeliverResponse, error) {
	letter := &publisherv1.Letter{Note: "n", Writes: &publisherv1.DirectWrites{Items: []*publisherv1.DirectWrite{
		{Key: []byte("DIM:1"), Value: []byte(value), Destination: &flowv1.Destination{Sink: &flowv1.Destination_Redis{Redis: &flowv1.RedisDestination{}}}},
		{Value: []byte(value), Destination: &flowv1.Destination{Sink: &flowv1.Destination_Kafka{Kafka: &flowv1.KafkaDestination{Topic: r.Name + "OUT"}}}},
	}}}
	return r.call(&publisherv1.DeliverRequest{Kind: &publisherv1.DeliverRequest_Letters{Letters: &publisherv1.Letters{Letters: []*publisherv1.Letter{letter}}}})
}

func TestAKeyWrittenAndRemovedDuringAReplayIsNotRestored(t *testing.T) {
	r := startPublisher(t)()
	r.watch()
	must(r.Redis.Set(t.Context(), "DIM:1", "newer", 0).Result())
	must(r.Redis.Del(t.Context(), "DIM:1").Result())
	if response := must(r.write("older")); !response.Conflict || must(r.Redis.Exists(t.Context(), "DIM:1").Result()) > 0 {
		t.Errorf("the response is %v, and the key has %q", response, r.Redis.Get(t.Context(), "DIM:1").Val())
	}
	r.watch()
	must(r.write("again"))
	wantValues(t, r.Env, "again")
}

func TestANewReplayFencesTheOld(t *testing.T) {
	fence := startPublisher(t)
	stale, fresh := fence(), fence()
	stale.watch()
	if _, err := stale.write("stale"); status.Code(err) != codes.Aborted {
		t.Errorf("the stale replay ended with %v", err)
	}
	fresh.watch()
	must(fresh.write("fresh"))
	wantValues(t, fresh.Env, "fresh")
}

// stubPublisher passes each Deliver stream to the test, which then acts as the publisher.
type stubPublisher struct {
	publisherv1.UnimplementedPublisherServer
	streams chan publisherv1.Publisher_DeliverServer
}

func (p stubPublisher) Deliver(peer publisherv1.Publisher_DeliverServer) error {
	p.streams <- peer
	<-peer.Context().Done()
	return nil
}

func TestAReplayReadsTheSourceAgainAfterEachWatch(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	source, p := env.CreateTopic("ODS", 1), env.Pipeline(splitPipeline)
	dead := "shunt." + p.Name + ".dead"
	env.CreateTopicNamed(dead, 1)
	id := deadletter.TopicID(must(env.Admin.ListTopics(t.Context(), source))[source].ID)
	for i := range 3 {
		env.ProduceValues(source, maxwellInsert("dim", row(i)))
		record := deadletter.Letter{Route: "dims", Source: mark.Partition{Topic: source}, TopicID: id, Offset: int64(i), Omitted: true}.Record()
		record.Topic = dead
		env.Produce(&record)
	}
	publisher, server := stubPublisher{streams: make(chan publisherv1.Publisher_DeliverServer)}, grpc.NewServer()
	publisherv1.RegisterPublisherServer(server, publisher)
	listener := must(net.Listen("tcp", p.Service(testbed.Publisher).Addr))
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	p.Service(testbed.Router).Start()
	router := routerv1.NewRouterClient(p.Service(testbed.Router).Dial())
	ended := make(chan error, 1)
	go func() {
		_, err := router.ReplayDeadLetters(t.Context(), &routerv1.ReplayDeadLettersRequest{All: true})
		ended <- err
	}()

	var peer publisherv1.Publisher_DeliverServer
	select {
	case peer = <-publisher.streams:
	case err := <-ended:
		t.Fatal(err)
	}
	must(peer.Recv())
	for round, want := range [][]string{{"DIM:1", "DIM:2"}, {"DIM:2"}} {
		_ = peer.Send(&publisherv1.DeliverResponse{Conflict: round > 0})
		if watched := must(peer.Recv()).GetWatch().GetKeys(); len(watched) != len(want)+1 {
			t.Errorf("round %d watches %q", round, watched)
		}
		env.ProduceValues(source, maxwellInsert("dim", fmt.Sprintf(`{"id":%d,"v":"newer"}`, round)))
		_ = peer.Send(&publisherv1.DeliverResponse{})
		var keys []string
		for _, letter := range must(peer.Recv()).GetLetters().GetLetters() {
			for _, item := range letter.Writes.GetItems() {
				keys = append(keys, string(item.Key))
			}
		}
		if !slices.Equal(keys, want) {
			t.Errorf("round %d writes %q, want %q", round, keys, want)
		}
	}
	_ = peer.Send(&publisherv1.DeliverResponse{})
	if err := <-ended; err != nil {
		t.Error(err)
	}
}

func TestAPageOfMaskedLettersIsSmallOnlyIfTheirRecordsAreLarge(t *testing.T) {
	t.Parallel()
	const letters, pipeline = 1100, `{sources: [{topic: "{prefix}ODS", format: maxwell}], routes: [{name: r, drop: [pad], mask: {%s: {keep_last: 2}}, kafka: {topic: "{prefix}OUT"}}]}`
	for padBytes, wantPages := range map[int]int{10: 1, 32 << 10: 2} {
		env := testbed.New(t)
		source, messages := env.CreateTopic("ODS", 1), make([]string, letters)
		for id := range messages {
			messages[id] = maxwellInsert("t", fmt.Sprintf(`{"id":%d,"tel":"123","pad":%q}`, id, strings.Repeat("x", padBytes)))
		}
		env.ProduceValues(source, messages...)
		p := env.Pipeline(fmt.Sprintf(pipeline, "misspelt"))
		run := p.StartInOneProcess()
		p.WaitCaughtUp(source)
		run.Stop()
		p.Write(fmt.Sprintf(pipeline, "tel"))
		run.Start()
		run.WaitForLog("stream open")

		router, request, pages := routerv1.NewRouterClient(p.Service(testbed.Router).Dial()), &routerv1.ReplayDeadLettersRequest{All: true}, 0
		for more := true; more; more = request.PageToken != "" {
			request.PageToken, pages = must(router.ReplayDeadLetters(t.Context(), request)).NextPageToken, pages+1
		}
		if outputs := len(env.Read(env.Name + "OUT")); pages != wantPages || outputs != letters {
			t.Errorf("records of %d bytes: %d pages gave %d outputs", padBytes, pages, outputs)
		}
	}
}
