package edgecases

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// publisherFixture is a running publisher. The test acts as the publisher's ingest and router.
type publisherFixture struct {
	*testbed.Env
	t         *testing.T
	pipeline  *testbed.Pipeline
	publisher publisherv1.PublisherClient
	// open is the Open message of a real member of the consumer group.
	open *flowv1.Open
}

func newPublisherFixture(t *testing.T) *publisherFixture {
	t.Parallel()
	f := &publisherFixture{Env: testbed.New(t), t: t}
	source := f.CreateTopic("ODS", 1)
	f.pipeline = f.Pipeline(splitPipeline)
	f.pipeline.Service(testbed.Publisher).Start()
	f.publisher = publisherv1.NewPublisherClient(f.pipeline.Service(testbed.Publisher).Dial())

	id := must(f.Admin.ListTopics(t.Context(), source))[source].ID
	f.open = &flowv1.Open{Group: f.pipeline.Name, Instance: "a", Partitions: []*flowv1.Partition{{Topic: source, TopicId: id[:]}}}
	joined := make(chan struct{}, 10)
	member := f.Client(kgo.ConsumerGroup(f.pipeline.Name), kgo.InstanceID("a"), kgo.ConsumeTopics(source), kgo.DisableAutoCommit(),
		kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) { joined <- struct{}{} }))
	<-joined
	f.open.MemberId, f.open.Generation = member.GroupMetadata()
	return f
}

// publishStream is an open Publish stream. next is the source offset that the next write covers.
type publishStream struct {
	*publisherFixture
	peer publisherv1.Publisher_PublishClient
	next int64
}

// openStream opens a stream, and starts each sink at its mark.
func (f *publisherFixture) openStream(open *flowv1.Open) (*publishStream, error) {
	s := &publishStream{publisherFixture: f, peer: must(f.publisher.Publish(f.t.Context()))}
	_ = s.peer.Send(&publisherv1.PublishRequest{Kind: &publisherv1.PublishRequest_Open{Open: open}})
	resp, err := s.peer.Recv()
	if err != nil {
		return nil, err
	}
	start := resp.Reply.GetOpened().Marks[0]
	kafka, redis := start.Sinks["kafka"].GetOffset(), start.Sinks["redis"].GetOffset()
	start.Sinks = map[string]*flowv1.Position{"kafka": {Timeline: 1, Offset: kafka}, "redis": {Timeline: 1, Offset: redis}}
	s.next = min(kafka, redis)
	return s, s.peer.Send(&publisherv1.PublishRequest{Kind: &publisherv1.PublishRequest_Begin{Begin: &flowv1.Begin{Starts: []*flowv1.PartitionPositions{start}}}})
}

// write sends the next offset, with a Kafka output unless value is empty, and waits for its ack.
func (s *publishStream) write(value string) error {
	r := &flowv1.Range{Topic: s.open.Partitions[0].Topic, From: s.next, Until: s.next + 1}
	writes := &flowv1.Writes{Sequence: uint64(r.Until), Ranges: []*flowv1.Range{r}}
	if value != "" {
		r.Count, writes.Targets, writes.Offsets, writes.Lengths = 1, []uint32{0}, []int64{s.next}, []int32{-1, int32(len(value))}
		writes.Destinations = []*flowv1.Destination{{Sink: &flowv1.Destination_Kafka{Kafka: &flowv1.KafkaDestination{Topic: s.Name + "OUT"}}}}
	}
	s.next++
	_ = s.peer.Send(&publisherv1.PublishRequest{Kind: &publisherv1.PublishRequest_Writes{Writes: writes}, Data: []byte(value)})
	_, err := s.peer.Recv()
	return err
}

func (s *publishStream) mustWrite(values ...string) {
	s.t.Helper()
	for _, value := range values {
		if err := s.write(value); err != nil {
			s.t.Fatal(err)
		}
	}
}

func (f *publisherFixture) groupOffsets() (kafkaconn.GroupOffsets, error) {
	return kafkaconn.FetchGroupOffsets(f.t.Context(), f.Kafka, f.open.Group, f.open.Partitions)
}

func TestAStaleGenerationCannotCommit(t *testing.T) {
	f := newPublisherFixture(t)
	must(f.openStream(f.open)).mustWrite("a", "b")
	stale := proto.CloneOf(f.open)
	stale.Generation--
	if err := must(f.openStream(stale)).write("stale"); err == nil || !strings.Contains(err.Error(), kerr.IllegalGeneration.Message) {
		t.Errorf("got %v", err)
	}
	must(f.openStream(f.open)).mustWrite("c")
	wantValues(t, f.Env, "a", "b", "c")
}

func TestANewStreamFencesTheOldProducer(t *testing.T) {
	f := newPublisherFixture(t)
	old := must(f.openStream(f.open))
	old.mustWrite("a")
	must(f.openStream(f.open))
	if old.write("stale") == nil {
		t.Error("the old stream committed")
	}
	must(f.openStream(f.open)).mustWrite("b")
	wantValues(t, f.Env, "a", "b")
}

// The broker accepts an offset commit without a member id, and nothing could fence such a commit.
func TestAnEmptyMemberIsRejected(t *testing.T) {
	f := newPublisherFixture(t)
	for _, invalidate := range []func(*flowv1.Open){
		func(o *flowv1.Open) { o.MemberId = "" }, func(o *flowv1.Open) { o.Generation = -1 }, func(o *flowv1.Open) { o.Instance = "" },
	} {
		open := proto.CloneOf(f.open)
		invalidate(open)
		if _, err := f.openStream(open); status.Code(err) != codes.InvalidArgument {
			t.Errorf("%v: got %v", open, err)
		}
	}
}

func TestARangeThatLeavesAGapIsRejected(t *testing.T) {
	f := newPublisherFixture(t)
	s := must(f.openStream(f.open))
	s.next++
	if err := s.write("a"); status.Code(err) != codes.InvalidArgument {
		t.Errorf("got %v", err)
	}
}

// The client sends no EndTxn for a transaction in which it produced nothing.
func TestARoundWithoutOutputStillMovesKafkasMark(t *testing.T) {
	f := newPublisherFixture(t)
	must(f.openStream(f.open)).mustWrite("", "")
	if got := fmt.Sprint(must(f.groupOffsets()).Marks); got != fmt.Sprintf("map[%sODS/0:{1 2 0}]", f.Name) {
		t.Errorf("the marks are %s", got)
	}
}

// A request for all of a group's offsets does not report a partition whose first commit is still pending.
func TestMarksCannotBeReadWhileAFirstCommitIsPending(t *testing.T) {
	f := newPublisherFixture(t)
	ctx, source := t.Context(), f.open.Partitions[0]
	other := f.Client(kgo.TransactionalID(f.Name + "other"))
	if err := other.BeginTransaction(); err != nil {
		t.Fatal(err)
	}
	must(other.ProduceSync(ctx, &kgo.Record{Topic: f.CreateTopic("OUT", 1), Value: []byte("a")}).First())
	id, epoch, _ := other.ProducerID(ctx)
	must((&kmsg.AddOffsetsToTxnRequest{TransactionalID: f.Name + "other", ProducerID: id, ProducerEpoch: epoch, Group: f.open.Group}).RequestWith(ctx, other))
	must((&kmsg.TxnOffsetCommitRequest{
		TransactionalID: f.Name + "other", ProducerID: id, ProducerEpoch: epoch, Group: f.open.Group, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: source.Topic, TopicID: [16]byte(source.TopicId), Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{
			{Offset: 1, LeaderEpoch: -1, Metadata: new("shunt:1:1:1")},
		}}},
	}).RequestWith(ctx, other))

	brief, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if offsets, err := kafkaconn.FetchGroupOffsets(brief, f.Kafka, f.open.Group, f.open.Partitions); err == nil {
		t.Errorf("read %v while a commit was pending", offsets)
	}
	if err := other.EndTransaction(ctx, kgo.TryCommit); err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprint(must(f.groupOffsets()).Marks); got != fmt.Sprintf("map[%sODS/0:{1 1 0}]", f.Name) {
		t.Errorf("the marks are %s", got)
	}
}

// The Kafka client would resend a request that got no response, and the original request
// could then arrive during the next round.
func TestAnUnansweredRequestEndsTheStream(t *testing.T) {
	for _, key := range []kmsg.Key{kmsg.EndTxn, kmsg.TxnOffsetCommit} {
		t.Run(key.Name(), func(t *testing.T) {
			if testbed.Real() {
				t.Skip("needs a broker that drops a chosen request; the chaos run does this to the real one")
			}
			f := newPublisherFixture(t)
			s := must(f.openStream(f.open))
			s.mustWrite("a")
			f.Embedded.Kafka.ControlKey(key.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
				return nil, context.Canceled, true // Close the connection, once.
			})
			if s.write("b") == nil {
				t.Fatal("the stream went on to another round")
			}
			for s = must(f.openStream(f.open)); s.next < 3; {
				s.mustWrite(string(rune('a' + s.next)))
			}
			wantValues(t, f.Env, "a", "b", "c")
		})
	}
}

func TestAHangingTransactionIsNotCommittedWithTheNext(t *testing.T) {
	if testbed.Real() {
		t.Skip("needs a broker that reports a transaction as hanging")
	}
	f := newPublisherFixture(t)
	must(f.openStream(f.open)).mustWrite("a")
	own := f.Read(f.Name + "OUT")[0].ProducerID
	s := must(f.openStream(f.open))
	f.Embedded.Kafka.ControlKey(kmsg.DescribeProducers.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		resp := req.ResponseKind().(*kmsg.DescribeProducersResponse)
		// The error of an unreadable topic must not hide the results of the other topics.
		unreadable := kmsg.DescribeProducersResponseTopic{Topic: "A", Partitions: []kmsg.DescribeProducersResponseTopicPartition{{ErrorCode: kerr.TopicAuthorizationFailed.Code}}}
		resp.Topics = []kmsg.DescribeProducersResponseTopic{unreadable, {Topic: f.Name + "OUT", Partitions: []kmsg.DescribeProducersResponseTopicPartition{{
			ActiveProducers: []kmsg.DescribeProducersResponseTopicPartitionActiveProducer{{ProducerID: own, CurrentTxnStartOffset: 2}},
		}}}}
		return resp, nil, true
	})
	if err := s.write("b"); !strings.Contains(fmt.Sprint(err), "hanging in "+f.Name+"OUT/0 from offset 2") {
		t.Errorf("the write gave %v", err)
	}
	wantValues(t, f.Env, "a")
}

func TestTxnOffsetCommitIsCappedOnlyBelowTransactionVersion2(t *testing.T) {
	for _, level := range []int16{1, 2} {
		t.Run(fmt.Sprint("version ", level), func(t *testing.T) {
			if testbed.Real() {
				t.Skip("needs a broker that shows its requests")
			}
			f := newPublisherFixture(t)
			cluster := f.Embedded.Kafka
			versions := must((&kmsg.ApiVersionsRequest{ClientSoftwareName: "test", ClientSoftwareVersion: "1"}).RequestWith(t.Context(), f.Kafka))
			versions.FinalizedFeatures = []kmsg.ApiVersionsResponseFinalizedFeature{{Name: "transaction.version", MinVersionLevel: level, MaxVersionLevel: level}}
			cluster.ControlKey(kmsg.ApiVersions.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
				cluster.KeepControl()
				resp := *versions
				resp.Version = req.GetVersion()
				return &resp, nil, true
			})
			var used atomic.Int32
			cluster.ControlKey(kmsg.TxnOffsetCommit.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
				used.Store(int32(req.GetVersion()))
				return nil, nil, false
			})
			must(f.openStream(f.open)).mustWrite("a")
			if capped := used.Load() <= 4; capped != (level < 2) {
				t.Errorf("the request had version %d", used.Load())
			}
		})
	}
}
