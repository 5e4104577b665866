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

// streamCaller returns a function that opens a stream, sends requests, and returns the
// responses and the error that ended the stream.
func streamCaller[Request, Response any](open func(context.Context, ...grpc.CallOption) (grpc.BidiStreamingClient[Request, Response], error)) func(*testing.T, ...*Request) ([]*Response, error) {
	return func(t *testing.T, requests ...*Request) (responses []*Response, _ error) {
		ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
		defer cancel()
		stream, err := open(ctx)
		must(t, err)
		for _, request := range requests {
			_ = stream.Send(request) // If Send fails, Recv returns the cause.
		}
		must(t, stream.CloseSend())
		for {
			response, err := stream.Recv()
			if err == io.EOF { //nolint:errorlint // gRPC does not wrap io.EOF.
				return responses, nil
			} else if err != nil {
				return responses, err
			}
			responses = append(responses, response)
		}
	}
}

// directCaller acts as another service that calls Send and Write. The pipeline that it calls
// has delivered one row and is idle.
type directCaller struct {
	*testbed.Pipeline
	t      *testing.T
	env    *testbed.Env
	source string
	send   func(*testing.T, ...*routerv1.SendRequest) ([]*routerv1.SendResponse, error)
	write  func(*testing.T, ...*publisherv1.WriteRequest) ([]*publisherv1.WriteResponse, error)
	// initialState is the pipeline's marks, positions and key owners before the first call.
	initialState string
}

func newDirectCaller(t *testing.T, settings string) *directCaller {
	env := testbed.New(t)
	c := &directCaller{t: t, env: env, source: env.CreateTopic("ODS", 1), Pipeline: env.Pipeline(shopPipeline + settings)}
	must(t, env.Redis.SAdd(t.Context(), "FACT:TABLES", "orders", "small").Err())
	must(t, env.Redis.SAdd(t.Context(), "DIM:TABLES", "users", "items").Err())
	env.ProduceValues(c.source, insert("users", `{"id":1}`))
	c.StartInOneProcess()
	c.WaitCaughtUp(c.source)
	c.send = streamCaller(routerv1.NewRouterClient(c.Service(testbed.Router).Dial()).Send)
	c.write = streamCaller(publisherv1.NewPublisherClient(c.Service(testbed.Publisher).Dial()).Write)
	c.initialState = c.readState()
	return c
}

func (c *directCaller) readState() string {
	suffix := c.source + ":" + c.Name
	text, err := c.env.Redis.Get(c.t.Context(), "shunt:mark:"+c.source+":0:"+c.Name).Result()
	must(c.t, err)
	for _, key := range []string{"offsets:" + suffix, "shunt:positions:" + suffix, "shunt:owners:" + c.Name} {
		text += fmt.Sprintln(key, c.env.Redis.HGetAll(c.t.Context(), key).Val())
	}
	topics, err := c.env.Admin.ListTopics(c.t.Context(), c.source)
	must(c.t, err)
	offsets, err := kafkaconn.FetchGroupOffsets(c.t.Context(), c.env.Kafka, c.Name, openedPartitions(topics[c.source]))
	must(c.t, err)
	return text + fmt.Sprint(offsets)
}

// expectPipelineUntouched checks that the calls did not change the pipeline's state, and
// that the pipeline still delivers records.
func (c *directCaller) expectPipelineUntouched() {
	c.t.Helper()
	if diff := cmp.Diff(c.initialState, c.readState()); diff != "" {
		c.t.Errorf("the pipeline's state (-before +after):\n%s", diff)
	}
	c.env.ProduceValues(c.source, insert("items", `{"id":1}`))
	c.WaitCaughtUp(c.source)
	if dead := deadLetters(c.t, c.Pipeline); len(dead) > 0 {
		c.t.Errorf("dead letters: %.200v", dead)
	}
}

func sendRequest(values ...string) *routerv1.SendRequest {
	request := &routerv1.SendRequest{}
	for _, value := range values {
		request.Records = append(request.Records, &routerv1.Record{Value: value})
	}
	return request
}

func writeRequest(outputs ...*routerv1.Output) *publisherv1.WriteRequest {
	return &publisherv1.WriteRequest{Writes: outputs}
}

func summarize(rejections []*routerv1.Rejection) (lines []string) {
	for _, r := range rejections {
		lines = append(lines, fmt.Sprint(r.Index, " ", r.Route, " ", r.Reason))
	}
	return lines
}

func TestAnotherServicesRecordsAreRoutedAndAcked(t *testing.T) {
	t.Parallel()
	c := newDirectCaller(t, "")
	c.env.CreateTopic("DWD_SMALL_I", 1, "max.message.bytes=2000")
	elsewhere := func(table string) string { return strings.Replace(insert(table, `{"id":9}`), "shop", "other", 1) }
	acks, err := c.send(t,
		sendRequest(insert("orders", `{"id":1,"total":12345678901234567890.10}`), insert("users", `{"id":2,"v":1}`)),
		sendRequest(insert("unrouted", `{}`), insert("small", `{"id":1,"v":"`+strings.Repeat("x", 3000)+`"}`), `{"broken`, elsewhere("users"), elsewhere("items"), insert("users", `{"id":2,"v":2}`)))
	must(t, err)
	want := []string{"1 facts OUTPUT_TOO_LARGE", "2  INVALID_MESSAGE", "3 dimensions KEY_CONFLICT"}
	if len(acks) != 2 || acks[1].Sequence != 2 || len(acks[0].Rejections) > 0 || !slices.Equal(summarize(acks[1].Rejections), want) {
		t.Errorf("the acks are %v", acks)
	}
	expectValues(t, kafkaValues(c.env, byTopic), map[string][]string{"DWD_ORDERS_I": {`{"id":1,"total":12345678901234567890.10}`}})
	expectValues(t, redisValues(t, c.env), map[string][]string{"DIM:USERS:1": {`{"id":1}`}, "DIM:USERS:2": {`{"id":2,"v":2}`}, "DIM:ITEMS:9": {`{"id":9}`}})
	// This also checks that the record of other.items did not claim the keys of shop.items.
	c.expectPipelineUntouched()
}

// anotherServicesWritesAreMadeAndAcked is a part of TestOpenSearch.
func anotherServicesWritesAreMadeAndAcked(t *testing.T, search *testbed.Search) {
	c := newDirectCaller(t, fmt.Sprintf("opensearch: {url: %q}", search.URL))
	topic := c.env.CreateTopic("DWD", 1, "cleanup.policy=compact")
	document := func(id string, value *string) *routerv1.Output {
		return &routerv1.Output{Sink: "opensearch", Index: c.env.Name + "own", Key: &id, Value: value}
	}
	acks, err := c.write(t,
		writeRequest(document("a", new(`{"v":1}`)), document("b", new(`{"v":1}`)), document("b", new(`{"v":2}`)),
			&routerv1.Output{Sink: "redis", Key: new("DIM:OWN:1"), Value: new("kept"), Ttl: durationpb.New(time.Hour)},
			&routerv1.Output{Sink: "kafka", Topic: topic, Key: new("k"), Value: new("v"), Headers: map[string]string{"h": "1"}}),
		writeRequest(document("a", nil), &routerv1.Output{Sink: "kafka", Topic: topic, Value: new("no key")}, &routerv1.Output{Sink: "redis", Key: new("DIM:USERS:1")}))
	must(t, err)
	if len(acks) != 2 || acks[1].Sequence != 2 || len(acks[0].Rejections) > 0 || !slices.Equal(summarize(acks[1].Rejections), []string{"1  NO_KEY"}) {
		t.Errorf("the acks are %v", acks)
	}
	if got := c.env.Read(topic); len(got) != 1 || string(got[0].Key)+string(got[0].Value)+testbed.Header(got[0], "h") != "kv1" {
		t.Errorf("the topic has %v", got)
	}
	expectValues(t, redisValues(t, c.env), map[string][]string{"DIM:OWN:1": {"kept"}})
	if ttl := c.env.Redis.TTL(t.Context(), "DIM:OWN:1").Val(); ttl <= 0 || ttl > time.Hour {
		t.Errorf("the time to live is %v", ttl)
	}
	expectDocuments(t, search, c.env.Name, map[string]string{"own/b": `{"v":2}`})
	c.expectPipelineUntouched()
}

func TestARequestWithTooManyOutputsIsRefusedWhole(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	env.CreateTopic("ODS", 1)
	p := env.Pipeline(withDimension(`
  - {name: items, each: row.items, select: {pad: row.pad}, kafka: {topic: "{prefix}ITEMS"}}`))
	p.StartInOneProcess()
	row := insert("t", fmt.Sprintf(`{"id":1,"pad":%q,"items":[%s0]}`, strings.Repeat("x", 100_000), strings.Repeat("0,", 99)))
	_, err := streamCaller(routerv1.NewRouterClient(p.Service(testbed.Router).Dial()).Send)(t, sendRequest(slices.Repeat([]string{row}, 30)...))
	if status.Code(err) != codes.ResourceExhausted || !strings.Contains(err.Error(), "send fewer records") || slices.Contains(env.Topics(), env.Name+"ITEMS") {
		t.Errorf("got %v, and the topics %q", err, env.Topics())
	}
}

func TestABadRequestGetsItsCodeAndChangesNothing(t *testing.T) {
	t.Parallel()
	c := newDirectCaller(t, "")
	expect := func(what string, err error, code codes.Code) {
		t.Helper()
		if status.Code(err) != code {
			t.Errorf("%.100s: got %v, want %v", what, err, code)
		}
	}
	huge := strings.Repeat("x", 5<<20)
	good := []*routerv1.Output{{Sink: "redis", Key: new("DIM:OWN:1"), Value: new("v")}, {Sink: "kafka", Topic: c.env.Name + "DWD", Value: new("v")}}
	for code, outputs := range map[codes.Code][]*routerv1.Output{
		codes.InvalidArgument: {
			{}, {Sink: "kafka", Topic: "a b"}, {Sink: "kafka", Topic: c.env.Name + "DWD", Index: "i"}, {Sink: "redis"},
			{Sink: "redis", Key: new("k"), Ttl: durationpb.New(-time.Second)}, {Sink: "redis", Key: new("k"), KeepColumns: []string{"c"}},
			{Sink: "opensearch", Index: "i"}, {Sink: "opensearch", Index: "I", Key: new("1")}, {Sink: "opensearch", Index: "i", Key: new("1"), Value: new("{")},
		},
		codes.PermissionDenied: {
			{Sink: "redis", Key: new("shunt:mark:" + c.source + ":0:" + c.Name)}, {Sink: "redis", Key: new(c.OffsetsKey(c.source))},
			{Sink: "redis", Key: new("offsets:topic:another-group")}, {Sink: "redis", Key: new("DIM:TABLES")},
			{Sink: "kafka", Topic: c.source}, {Sink: "kafka", Topic: "shunt." + c.Name + ".dead"}, {Sink: "kafka", Topic: "__consumer_offsets"},
		},
		codes.FailedPrecondition: {{Sink: "opensearch", Index: "i", Key: new("1")}},
		codes.ResourceExhausted:  {{Sink: "redis", Key: new("k"), Value: &huge}},
	} {
		for _, bad := range outputs {
			_, err := c.write(t, writeRequest(good[0], good[1], bad))
			expect(bad.String(), err, code)
		}
	}
	for _, n := range []int{0, 10_001} {
		_, err := c.write(t, writeRequest(slices.Repeat(good[:1], n)...))
		expect(fmt.Sprint(n, " writes"), err, codes.InvalidArgument)
		_, err = c.send(t, sendRequest(slices.Repeat([]string{insert("users", `{"id":2}`)}, n)...))
		expect(fmt.Sprint(n, " records"), err, codes.InvalidArgument)
	}
	_, err := c.send(t, sendRequest(insert("users", `{"id":2}`), huge))
	expect("a huge record", err, codes.ResourceExhausted)
	_, err = c.send(t, &routerv1.SendRequest{Topic: "unread", Records: sendRequest(insert("users", `{"id":2}`)).Records})
	expect("a topic that no source reads", err, codes.NotFound)

	router := routerv1.NewRouterClient(c.Service(testbed.Router).Dial())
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

	expectValues(t, redisValues(t, c.env), map[string][]string{"DIM:USERS:1": {`{"id":1}`}})
	if topics := c.env.Topics(); !slices.Equal(topics, []string{c.source}) {
		t.Errorf("the topics are %q", topics)
	}
	c.expectPipelineUntouched()
}
