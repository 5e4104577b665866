package e2e

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// exchange makes a function that sends requests on a new stream, and returns its responses and how it ended.
func exchange[Request, Response any](open func(context.Context, ...grpc.CallOption) (grpc.BidiStreamingClient[Request, Response], error)) func(*testing.T, ...*Request) ([]*Response, error) {
	return func(t *testing.T, requests ...*Request) (responses []*Response, _ error) {
		ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
		defer cancel()
		stream, err := open(ctx)
		must(t, err)
		for _, request := range requests {
			_ = stream.Send(request) // Recv has the cause.
		}
		must(t, stream.CloseSend())
		for {
			response, err := stream.Recv()
			if err == io.EOF { //nolint:errorlint // gRPC returns it bare.
				return responses, nil
			} else if err != nil {
				return responses, err
			}
			responses = append(responses, response)
		}
	}
}

// guest is another service, beside a pipeline that has delivered a row and is idle.
type guest struct {
	*testbed.Pipeline
	t      *testing.T
	bed    *testbed.Bed
	source string
	send   func(*testing.T, ...*routerv1.SendRequest) ([]*routerv1.SendResponse, error)
	write  func(*testing.T, ...*publisherv1.WriteRequest) ([]*publisherv1.WriteResponse, error)
	// marks is what the pipeline had stored when the guest came.
	marks string
}

func newGuest(t *testing.T, settings string) *guest {
	bed := testbed.New(t)
	g := &guest{t: t, bed: bed, source: bed.CreateTopic("ODS", 1), Pipeline: bed.Pipeline(shopPipeline + settings)}
	must(t, bed.Redis.SAdd(t.Context(), "FACT:TABLES", "orders", "small").Err())
	must(t, bed.Redis.SAdd(t.Context(), "DIM:TABLES", "users", "items").Err())
	bed.ProduceValues(g.source, insert("users", `{"id":1}`))
	g.StartAsOne()
	g.WaitCaughtUp(g.source)
	g.send = exchange(routerv1.NewRouterClient(g.Service(testbed.Router).Dial()).Send)
	g.write = exchange(publisherv1.NewPublisherClient(g.Service(testbed.Publisher).Dial()).Write)
	g.marks = g.readMarks()
	return g
}

func (g *guest) readMarks() string {
	suffix := g.source + ":" + g.Name
	text, err := g.bed.Redis.Get(g.t.Context(), "shunt:mark:"+g.source+":0:"+g.Name).Result()
	must(g.t, err)
	for _, key := range []string{"offsets:" + suffix, "shunt:positions:" + suffix, "shunt:owners:" + g.Name} {
		text += fmt.Sprintln(key, g.bed.Redis.HGetAll(g.t.Context(), key).Val())
	}
	topics, err := g.bed.Admin.ListTopics(g.t.Context(), g.source)
	must(g.t, err)
	offsets, err := kafkaconn.FetchGroupOffsets(g.t.Context(), g.bed.Kafka, g.Name, openedPartitions(topics[g.source]))
	must(g.t, err)
	return text + fmt.Sprint(offsets)
}

// leave checks that the pipeline's state is as the guest found it, and that it still flows.
func (g *guest) leave() {
	g.t.Helper()
	if diff := cmp.Diff(g.marks, g.readMarks()); diff != "" {
		g.t.Errorf("the pipeline's state (-before +after):\n%s", diff)
	}
	g.bed.ProduceValues(g.source, insert("items", `{"id":1}`))
	g.WaitCaughtUp(g.source)
	if dead := letters(g.t, g.Pipeline); len(dead) > 0 {
		g.t.Errorf("dead letters: %.200v", dead)
	}
}

func records(values ...string) *routerv1.SendRequest {
	request := &routerv1.SendRequest{}
	for _, value := range values {
		request.Records = append(request.Records, &routerv1.Record{Value: value})
	}
	return request
}

func writes(outputs ...*routerv1.Output) *publisherv1.WriteRequest {
	return &publisherv1.WriteRequest{Writes: outputs}
}

func briefly(rejections []*routerv1.Rejection) (lines []string) {
	for _, r := range rejections {
		lines = append(lines, fmt.Sprint(r.Index, " ", r.Route, " ", r.Reason))
	}
	return lines
}

func TestAnotherServicesRecordsAreRoutedAndAcked(t *testing.T) {
	t.Parallel()
	g := newGuest(t, "")
	g.bed.CreateTopic("DWD_SMALL_I", 1, "max.message.bytes=2000")
	elsewhere := func(table string) string { return strings.Replace(insert(table, `{"id":9}`), "shop", "other", 1) }
	acks, err := g.send(t,
		records(insert("orders", `{"id":1,"total":12345678901234567890.10}`), insert("users", `{"id":2,"v":1}`)),
		records(insert("unrouted", `{}`), insert("small", `{"id":1,"v":"`+strings.Repeat("x", 3000)+`"}`), `{"broken`, elsewhere("users"), elsewhere("items"), insert("users", `{"id":2,"v":2}`)))
	must(t, err)
	want := []string{"1 facts OUTPUT_TOO_LARGE", "2  INVALID_MESSAGE", "3 dimensions KEY_CONFLICT"}
	if len(acks) != 2 || acks[1].Sequence != 2 || len(acks[0].Rejections) > 0 || !slices.Equal(briefly(acks[1].Rejections), want) {
		t.Errorf("the acks are %v", acks)
	}
	sameValues(t, kafkaValues(g.bed, byTopic), map[string][]string{"DWD_ORDERS_I": {`{"id":1,"total":12345678901234567890.10}`}})
	sameValues(t, redisValues(t, g.bed), map[string][]string{"DIM:USERS:1": {`{"id":1}`}, "DIM:USERS:2": {`{"id":2,"v":2}`}, "DIM:ITEMS:9": {`{"id":9}`}})
	g.leave() // The guest's other.items has not claimed the keys of shop.items.
}

// A part of TestOpenSearch.
func anotherServicesWritesAreMadeAndAcked(t *testing.T, search *testbed.Search) {
	g := newGuest(t, fmt.Sprintf("opensearch: {url: %q}", search.URL))
	topic := g.bed.CreateTopic("DWD", 1, "cleanup.policy=compact")
	document := func(id string, value *string) *routerv1.Output {
		return &routerv1.Output{Sink: "opensearch", Index: g.bed.Name + "own", Key: &id, Value: value}
	}
	acks, err := g.write(t,
		writes(document("a", new(`{"v":1}`)), document("b", new(`{"v":1}`)), document("b", new(`{"v":2}`)),
			&routerv1.Output{Sink: "redis", Key: new("DIM:OWN:1"), Value: new("kept"), Ttl: durationpb.New(time.Hour)},
			&routerv1.Output{Sink: "kafka", Topic: topic, Key: new("k"), Value: new("v"), Headers: map[string]string{"h": "1"}}),
		writes(document("a", nil), &routerv1.Output{Sink: "kafka", Topic: topic, Value: new("no key")}, &routerv1.Output{Sink: "redis", Key: new("DIM:USERS:1")}))
	must(t, err)
	if len(acks) != 2 || acks[1].Sequence != 2 || len(acks[0].Rejections) > 0 || !slices.Equal(briefly(acks[1].Rejections), []string{"1  NO_KEY"}) {
		t.Errorf("the acks are %v", acks)
	}
	if got := g.bed.Read(topic); len(got) != 1 || string(got[0].Key)+string(got[0].Value)+testbed.Header(got[0], "h") != "kv1" {
		t.Errorf("the topic has %v", got)
	}
	sameValues(t, redisValues(t, g.bed), map[string][]string{"DIM:OWN:1": {"kept"}})
	if ttl := g.bed.Redis.TTL(t.Context(), "DIM:OWN:1").Val(); ttl <= 0 || ttl > time.Hour {
		t.Errorf("the time to live is %v", ttl)
	}
	expectDocuments(t, search, g.bed.Name, map[string]string{"own/b": `{"v":2}`})
	g.leave()
}

func TestARequestWithTooManyOutputsIsRefusedWhole(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	bed.CreateTopic("ODS", 1)
	p := bed.Pipeline(withDimension(`
  - {name: items, each: row.items, select: {pad: row.pad}, kafka: {topic: "{bed}ITEMS"}}`))
	p.StartAsOne()
	row := insert("t", fmt.Sprintf(`{"id":1,"pad":%q,"items":[%s0]}`, strings.Repeat("x", 100_000), strings.Repeat("0,", 99)))
	_, err := exchange(routerv1.NewRouterClient(p.Service(testbed.Router).Dial()).Send)(t, records(slices.Repeat([]string{row}, 30)...))
	if status.Code(err) != codes.ResourceExhausted || !strings.Contains(err.Error(), "send fewer records") || slices.Contains(bed.Topics(), bed.Name+"ITEMS") {
		t.Errorf("got %v, and the topics %q", err, bed.Topics())
	}
}

func TestABadRequestGetsItsCodeAndChangesNothing(t *testing.T) {
	t.Parallel()
	g := newGuest(t, "")
	expect := func(what string, err error, code codes.Code) {
		t.Helper()
		if status.Code(err) != code {
			t.Errorf("%.100s: got %v, want %v", what, err, code)
		}
	}
	huge := strings.Repeat("x", 5<<20)
	good := []*routerv1.Output{{Sink: "redis", Key: new("DIM:OWN:1"), Value: new("v")}, {Sink: "kafka", Topic: g.bed.Name + "DWD", Value: new("v")}}
	for code, outputs := range map[codes.Code][]*routerv1.Output{
		codes.InvalidArgument: {
			{}, {Sink: "kafka", Topic: "a b"}, {Sink: "kafka", Topic: g.bed.Name + "DWD", Index: "i"}, {Sink: "redis"},
			{Sink: "redis", Key: new("k"), Ttl: durationpb.New(-time.Second)}, {Sink: "redis", Key: new("k"), KeepColumns: []string{"c"}},
			{Sink: "opensearch", Index: "i"}, {Sink: "opensearch", Index: "I", Key: new("1")}, {Sink: "opensearch", Index: "i", Key: new("1"), Value: new("{")},
		},
		codes.PermissionDenied: {
			{Sink: "redis", Key: new("shunt:mark:" + g.source + ":0:" + g.Name)}, {Sink: "redis", Key: new(g.OffsetsKey(g.source))},
			{Sink: "redis", Key: new("offsets:topic:another-group")}, {Sink: "redis", Key: new("DIM:TABLES")},
			{Sink: "kafka", Topic: g.source}, {Sink: "kafka", Topic: "shunt." + g.Name + ".dead"}, {Sink: "kafka", Topic: "__consumer_offsets"},
		},
		codes.FailedPrecondition: {{Sink: "opensearch", Index: "i", Key: new("1")}},
		codes.ResourceExhausted:  {{Sink: "redis", Key: new("k"), Value: &huge}},
	} {
		for _, bad := range outputs {
			_, err := g.write(t, writes(good[0], good[1], bad))
			expect(bad.String(), err, code)
		}
	}
	for _, n := range []int{0, 10_001} {
		_, err := g.write(t, writes(slices.Repeat(good[:1], n)...))
		expect(fmt.Sprint(n, " writes"), err, codes.InvalidArgument)
		_, err = g.send(t, records(slices.Repeat([]string{insert("users", `{"id":2}`)}, n)...))
		expect(fmt.Sprint(n, " records"), err, codes.InvalidArgument)
	}
	_, err := g.send(t, records(insert("users", `{"id":2}`), huge))
	expect("a huge record", err, codes.ResourceExhausted)
	_, err = g.send(t, &routerv1.SendRequest{Topic: "unread", Records: records(insert("users", `{"id":2}`)).Records})
	expect("a topic that no source reads", err, codes.NotFound)

	router := routerv1.NewRouterClient(g.Service(testbed.Router).Dial())
	for id, code := range map[string]codes.Code{"": codes.InvalidArgument, "-1": codes.InvalidArgument, "99999999999999999999": codes.InvalidArgument, "0": codes.NotFound, "7/0": codes.NotFound} {
		_, err := router.GetDeadLetter(t.Context(), &routerv1.GetDeadLetterRequest{Id: id})
		expect("showing letter "+id, err, code)
		_, err = router.ReplayDeadLetters(t.Context(), &routerv1.ReplayDeadLettersRequest{Ids: []string{id}})
		expect("replaying letter "+id, err, code)
	}
	for _, bad := range []*routerv1.ReplayDeadLettersRequest{{}, {All: true, PageSize: -1}, {All: true, PageToken: "x"}} {
		_, err := router.ReplayDeadLetters(t.Context(), bad)
		expect(bad.String(), err, codes.InvalidArgument)
	}
	_, err = router.ListDeadLetters(t.Context(), &routerv1.ListDeadLettersRequest{PageToken: "x"})
	expect("a list's token", err, codes.InvalidArgument)

	sameValues(t, redisValues(t, g.bed), map[string][]string{"DIM:USERS:1": {`{"id":1}`}})
	if topics := g.bed.Topics(); !slices.Equal(topics, []string{g.source}) {
		t.Errorf("the topics are %q", topics)
	}
	g.leave()
}
