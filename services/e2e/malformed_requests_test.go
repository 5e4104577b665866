package e2e

import (
	"context"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed/stored"
)

func openedPartitions(topic kadm.TopicDetail) []*flowv1.Partition {
	return []*flowv1.Partition{{Topic: topic.Topic, TopicId: topic.ID[:]}}
}

var fuzzFactor = flag.Int("lies", 1, "multiplies the number of damaged requests")

// fuzzer makes random changes to requests.
type fuzzer struct{ *rand.Rand }

// mutate returns a copy of a request with one or two changes, each at any depth.
func mutate[M proto.Message](fz fuzzer, request M) M {
	request = proto.CloneOf(request)
	for range 1 + fz.IntN(2) {
		if changes := fz.mutations(request.ProtoReflect()); len(changes) > 0 {
			changes[fz.IntN(len(changes))]()
		}
	}
	return request
}

// mutations returns a function for each change that can be made to m, at any depth.
func (fz fuzzer) mutations(m protoreflect.Message) (all []func()) {
	for fields, i := m.Descriptor().Fields(), 0; i < fields.Len(); i++ {
		switch f := fields.Get(i); {
		case f.Name() == "partitions" || f.Name() == "replicas" || f.Name() == "topic": // Changes to these would test only the broker.
		case f.IsMap() || f.Message() != nil && !m.Has(f):
		case f.IsList():
			list := m.Mutable(f).List()
			for j := range list.Len() {
				all = append(all, func() { list.Truncate(j) }, func() { list.Append(list.Get(j)) })
				if f.Message() != nil {
					all = append(all, fz.mutations(list.Get(j).Message())...)
				} else {
					all = append(all, func() { list.Set(j, fz.mutateValue(list.Get(j))) })
				}
			}
		case f.Message() != nil:
			all = append(append(all, func() { m.Clear(f) }), fz.mutations(m.Mutable(f).Message())...)
		default:
			all = append(all, func() { m.Set(f, fz.mutateValue(m.Get(f))) })
		}
	}
	return all
}

// mutateValue returns a wrong value of the same type: a nearby or extreme number, a damaged
// text, or the opposite boolean.
func (fz fuzzer) mutateValue(original protoreflect.Value) protoreflect.Value {
	number := func(n int64) int64 {
		return []int64{n - 1, n + 1, 0, -1, -2, math.MaxInt32, math.MinInt32, math.MaxInt64, math.MinInt64}[fz.IntN(9)]
	}
	text := func(s string) string {
		at := fz.IntN(len(s) + 1)
		return s[:at] + []string{"", `"`, `\`, "{", "[", "}"}[fz.IntN(6)] + []string{"", s[min(at+1, len(s)):]}[fz.IntN(2)]
	}
	switch v := original.Interface().(type) {
	case int32:
		return protoreflect.ValueOf(int32(number(int64(v))))
	case uint32:
		return protoreflect.ValueOf(uint32(number(int64(v))))
	case int64:
		return protoreflect.ValueOf(number(v))
	case uint64:
		return protoreflect.ValueOf(uint64(number(int64(v))))
	case string:
		return protoreflect.ValueOf(text(v))
	case []byte:
		return protoreflect.ValueOf([]byte(text(string(v))))
	}
	return protoreflect.ValueOf(!original.Bool())
}

func TestMalformedRequestsCrashNoService(t *testing.T) {
	t.Parallel()
	env, search := testbed.New(t), httptest.NewServer(&testbed.FakeSearch{})
	defer search.Close()
	source := env.CreateTopic("ODS", 1)
	env.ProduceValues(source, "the originals", "of dead letters")
	p := env.Pipeline(shopPipeline + fmt.Sprintf("opensearch: {url: %q}", search.URL))
	must(t, env.Redis.SAdd(t.Context(), "FACT:TABLES", "orders").Err())
	must(t, env.Redis.SAdd(t.Context(), "DIM:TABLES", "users").Err())
	services := p.Replicas(testbed.Publisher, testbed.Router)
	services[0].Start()
	publisher := publisherv1.NewPublisherClient(services[0].Dial())
	services[1].Start()
	router := routerv1.NewRouterClient(services[1].Dial())

	// The test joins the group as an ingest would, so that a batch which passes validation reaches the sinks.
	topics, err := env.Admin.ListTopics(t.Context(), source)
	must(t, err)
	joined := make(chan struct{}, 10)
	member := env.Client(kgo.ConsumerGroup(p.Name), kgo.InstanceID("fuzzer"), kgo.ConsumeTopics(source), kgo.DisableAutoCommit(),
		kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) { joined <- struct{}{} }))
	<-joined
	open := &flowv1.Open{Group: p.Name, Instance: "fuzzer", Partitions: openedPartitions(topics[source])}
	open.MemberId, open.Generation = member.GroupMetadata()
	start := &flowv1.Position{}
	begin := &flowv1.Begin{Starts: []*flowv1.PartitionPositions{{Topic: source, Sinks: map[string]*flowv1.Position{"kafka": start, "redis": start, "opensearch": start}}}}
	row, message := `{"id":1,"a":["\\",{"b":"c"}]}`, insert("users", `{"id":1}`)
	destinations := []*flowv1.Destination{
		{Sink: &flowv1.Destination_Redis{Redis: &flowv1.RedisDestination{KeepColumns: []string{"a"}}}},
		{Sink: &flowv1.Destination_Opensearch{Opensearch: &flowv1.OpenSearchDestination{Index: "i"}}},
		{Sink: &flowv1.Destination_Kafka{Kafka: &flowv1.KafkaDestination{Topic: env.Name + "DWD", HeaderNames: []string{"h"}}}},
	}
	directWrites := &publisherv1.DirectWrites{}
	for _, to := range destinations[:2] {
		directWrites.Items = append(directWrites.Items, &publisherv1.DirectWrite{Destination: to, Key: []byte("k"), Value: []byte(row)})
	}
	size := int32(len(row))
	fz := fuzzer{rand.New(rand.NewPCG(1, 0))}
	for _, c := range []struct {
		name string
		runs int
		try  func() error
	}{
		{"Split", 150, func() error {
			data := stored.Of(0, message, message).Bytes()
			fetched := &flowv1.Fetched{Sequence: 1, Partitions: []*flowv1.PartitionData{{Topic: source, Until: 2, Size: uint32(len(data)), Aborted: []*flowv1.AbortedTransaction{{}}}}}
			_, err := streamCaller(router.Split)(t, mutate(fz, &routerv1.SplitRequest{Kind: &routerv1.SplitRequest_Fetched{Fetched: fetched}, Data: data}))
			return err
		}},
		{"Publish", 100, func() error {
			start.Timeline++
			batch := &flowv1.Writes{Ranges: []*flowv1.Range{{Topic: source, Until: 2, Count: 3}}, Destinations: destinations, DictionaryIndexes: []uint32{0, 1, 2},
				Targets: []uint32{0, 1, 2}, Offsets: []int64{0, 1, 1}, Lengths: []int32{1, size, 1, size, -1, size, 1}}
			_, err := streamCaller(publisher.Publish)(t,
				&publisherv1.PublishRequest{Kind: &publisherv1.PublishRequest_Open{Open: open}},
				&publisherv1.PublishRequest{Kind: &publisherv1.PublishRequest_Begin{Begin: begin}},
				mutate(fz, &publisherv1.PublishRequest{Kind: &publisherv1.PublishRequest_Writes{Writes: batch}, Data: []byte("k" + row + "k" + row + row + "h")}))
			return err
		}},
		{"Deliver", 150, func() error {
			_, err := streamCaller(publisher.Deliver)(t, mutate(fz, &publisherv1.DeliverRequest{Kind: &publisherv1.DeliverRequest_Writes{Writes: directWrites}}))
			return err
		}},
		{"Write", 100, func() error {
			_, err := streamCaller(publisher.Write)(t, mutate(fz, writeRequest(&routerv1.Output{Sink: "opensearch", Index: "i", Key: new("k"), Value: &row}, &routerv1.Output{Sink: "redis", Key: new("k")})))
			return err
		}},
		{"Send", 100, func() error {
			_, err := streamCaller(router.Send)(t, mutate(fz, sendRequest(message, message)))
			return err
		}},
	} {
		seen := map[codes.Code]int{}
		for run := range c.runs * *fuzzFactor {
			err := c.try()
			// Every error of a service has a reason. An error without a reason means that the connection was lost.
			if seen[status.Code(err)]++; err != nil && (rpc.Reason(err) == "" || rpc.Reason(err) == "PANIC") {
				t.Fatalf("%s, run %d: %v", c.name, run, err)
			}
		}
		if seen[codes.InvalidArgument] == 0 || seen[codes.OK] == 0 && c.name != "Split" {
			t.Errorf("%s ended with %v; some malformed requests should pass, and some not", c.name, seen)
		}
	}
	for _, service := range services {
		if !service.Running() || strings.Contains(service.Log(), "panic") {
			t.Errorf("%s panicked", service.Name)
		}
	}
}
