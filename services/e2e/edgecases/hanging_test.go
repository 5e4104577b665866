package edgecases

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// hangingTransaction is a transaction that is open in the topic OUT, with the record "hanging". Until a
// marker is written for the transaction, the embedded coordinator reports a state that the test chooses.
type hangingTransaction struct {
	// markers counts the requests that wrote a marker. producerStarts counts the producers that
	// were started under the transaction's id before the first marker.
	markers, producerStarts atomic.Int32
	// forbidden makes the broker refuse to write markers.
	forbidden atomic.Bool
	// epochLead is how far the coordinator's epoch is ahead of the transaction's.
	epochLead atomic.Int32
}

func newHangingFixture(t *testing.T) *publisherFixture {
	if testbed.Real() {
		t.Skip("needs a broker that reports a chosen state; make chaos-kills meets the real fault")
	}
	f := newPublisherFixture(t)
	f.open.OutputTopics = []string{f.Name + "{TABLE}"}
	f.CreateTopic("OUT", 1)
	return f
}

func (f *publisherFixture) transactionalIDOf(instance string) string {
	return kafkaconn.TransactionalID(f.open.Group, instance)
}

func (f *publisherFixture) leaveHanging(transactionalID, state string) *hangingTransaction {
	h, ctx, cluster := &hangingTransaction{}, f.t.Context(), f.Embedded.Kafka
	h.epochLead.Store(1)
	producer := f.Client(kgo.TransactionalID(transactionalID), kgo.TransactionTimeout(2*testbed.Patience))
	if err := producer.BeginTransaction(); err != nil {
		f.t.Fatal(err)
	}
	record := must(producer.ProduceSync(ctx, &kgo.Record{Topic: f.Name + "OUT", Value: []byte("hanging")}).First())
	cluster.ControlKey(kmsg.DescribeTransactions.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		if cluster.KeepControl(); h.markers.Load() > 0 || !slices.Contains(req.(*kmsg.DescribeTransactionsRequest).TransactionalIDs, transactionalID) {
			return nil, nil, false
		}
		resp := req.ResponseKind().(*kmsg.DescribeTransactionsResponse)
		resp.TransactionStates = []kmsg.DescribeTransactionsResponseTransactionState{{
			TransactionalID: transactionalID, State: state, ProducerID: record.ProducerID, ProducerEpoch: record.ProducerEpoch + int16(h.epochLead.Load()),
		}}
		return resp, nil, true
	})
	cluster.ControlKey(kmsg.InitProducerID.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		if id := req.(*kmsg.InitProducerIDRequest).TransactionalID; id != nil && *id == transactionalID && h.markers.Load() == 0 {
			h.producerStarts.Add(1)
		}
		return nil, nil, false
	})
	cluster.ControlKey(kmsg.WriteTxnMarkers.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		if cluster.KeepControl(); !h.forbidden.Load() {
			h.markers.Add(1)
			return nil, nil, false
		}
		resp := req.ResponseKind().(*kmsg.WriteTxnMarkersResponse)
		resp.Markers = []kmsg.WriteTxnMarkersResponseMarker{{ProducerID: record.ProducerID, Topics: []kmsg.WriteTxnMarkersResponseMarkerTopic{{
			Topic: record.Topic, Partitions: []kmsg.WriteTxnMarkersResponseMarkerTopicPartition{{ErrorCode: kerr.ClusterAuthorizationFailed.Code}},
		}}}}
		return resp, nil, true
	})
	return h
}

func (h *hangingTransaction) expectMarkers(t *testing.T, markers int32) {
	t.Helper()
	if h.markers.Load() != markers || h.producerStarts.Load() > 0 {
		t.Fatalf("%d markers were written, want %d; %d producers erased the decision", h.markers.Load(), markers, h.producerStarts.Load())
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(err), part) {
			t.Fatalf("the error does not say %q: %v", part, err)
		}
	}
}

var visibleAfter = map[string][]string{"CompleteCommit": {"hanging"}, "CompleteAbort": nil}

func TestAHangingTransactionEndsAsTheCoordinatorDecided(t *testing.T) {
	for state, visible := range visibleAfter {
		for owner, instance := range map[string]string{"this ingest": "a", "another ingest": "b.example.com", "a replay": ":replay"} {
			t.Run(state+" of "+owner, func(t *testing.T) {
				f := newHangingFixture(t)
				f.Embedded.Kafka.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DescribeProducers}, Topic: f.CreateTopic("A_UNREADABLE", 1), Err: kerr.TopicAuthorizationFailed, Count: -1})
				h := f.leaveHanging(f.transactionalIDOf(instance), state)
				must(f.openStream(f.open)).mustWrite("next")
				h.expectMarkers(t, 1)
				wantValues(t, f.Env, append(slices.Clone(visible), "next")...)
			})
		}
	}
}

func TestAReplayEndsAHangingTransactionFirst(t *testing.T) {
	f := newHangingFixture(t)
	h := f.leaveHanging(f.transactionalIDOf(":replay"), "CompleteCommit")
	replay := replayStream{f.Env, must(f.publisher.Deliver(t.Context()))}
	must(replay.call(&publisherv1.DeliverRequest{Kind: &publisherv1.DeliverRequest_Fence{Fence: &publisherv1.Fence{OutputTopics: f.open.OutputTopics}}}))
	h.expectMarkers(t, 1)
	wantValues(t, f.Env, "hanging")
}

func TestWithoutTheRightToEndAHangingTransactionItsDecisionIsKept(t *testing.T) {
	for state, advice := range map[string][]string{
		"CompleteCommit": {"decision was to commit", "Do not abort it"},
		"CompleteAbort":  {"decision was to abort", "OUT --partition 0 --start-offset 0"},
	} {
		t.Run(state, func(t *testing.T) {
			f := newHangingFixture(t)
			h := f.leaveHanging(f.transactionalIDOf("a"), state)
			h.forbidden.Store(true)
			_, err := f.openStream(f.open)
			wantError(t, err, append(advice, "Alter or ClusterAction on the cluster")...)
			h.expectMarkers(t, 0)
			h.forbidden.Store(false)
			must(f.openStream(f.open))
			wantValues(t, f.Env, visibleAfter[state]...)
		})
	}
}

func TestAHangingTransactionWithoutADecisionHoldsTheFlow(t *testing.T) {
	f := newHangingFixture(t)
	h := f.leaveHanging(f.transactionalIDOf("a"), "CompleteCommit")
	h.epochLead.Store(2)
	_, err := f.openStream(f.open)
	wantError(t, err, "hanging in "+f.Name+"OUT/0 from offset 0", "no longer knows")
	h.expectMarkers(t, 0)
}

func TestOtherTransactionsAreLeftAlone(t *testing.T) {
	for name, leave := range map[string]func(*publisherFixture) *hangingTransaction{
		"a live one": func(f *publisherFixture) *hangingTransaction {
			return f.leaveHanging(f.transactionalIDOf("b"), "Ongoing")
		},
		"another application's": func(f *publisherFixture) *hangingTransaction { return f.leaveHanging("billing", "CompleteAbort") },
		"of a group with a longer name": func(f *publisherFixture) *hangingTransaction {
			f.Client(kgo.ConsumerGroup(f.open.Group+".eu"), kgo.ConsumeTopics(f.open.Partitions[0].Topic))
			must(f.Embedded.Kafka.WaitGroupStable(f.t.Context(), f.open.Group+".eu", 1))
			return f.leaveHanging(f.transactionalIDOf("eu.a"), "CompleteAbort")
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newHangingFixture(t)
			h := leave(f)
			must(f.openStream(f.open)).mustWrite("next")
			h.expectMarkers(t, 0)
		})
	}
}

// If the stream started, its next commit would publish the aborted records.
func TestAnAbortThatMayHangInAnUnreadableTopicHoldsTheFlow(t *testing.T) {
	f := newHangingFixture(t)
	publisher := f.pipeline.Service(testbed.Publisher)
	publisher.Kill()
	f.pipeline.Write("kafka: {session_timeout: 1s}" + splitPipeline)
	publisher.Start()
	f.publisher = publisherv1.NewPublisherClient(publisher.Dial())
	f.Embedded.Kafka.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DescribeProducers}, Topic: f.Name + "OUT", Err: kerr.TopicAuthorizationFailed, Count: -1})
	h := f.leaveHanging(f.transactionalIDOf("a"), "CompleteAbort")
	testbed.Eventually(t, "the stream to name the ACL", func() error {
		if _, err := f.openStream(f.open); !strings.Contains(fmt.Sprint(err), "Read on topic "+f.Name+"OUT") {
			h.expectMarkers(t, 0)
			return fmt.Errorf("it says %w", err)
		}
		return nil
	})
	h.expectMarkers(t, 0)
}

// The broker may have restarted, and only the next stream looks for hanging transactions.
func TestAStreamEndsWhenItsProducerLosesAConnection(t *testing.T) {
	for name, key := range map[string]kmsg.Key{"busy": kmsg.Produce, "idle": kmsg.DescribeTransactions} {
		t.Run(name, func(t *testing.T) {
			f := newHangingFixture(t)
			s := must(f.openStream(f.open))
			f.Embedded.Kafka.ControlKey(key.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
				return nil, context.Canceled, true // Close the connection, once.
			})
			err := s.write("a")
			if err == nil && name == "idle" {
				_, err = s.peer.Recv()
			}
			wantError(t, err, "the connection to Kafka broker")
		})
	}
}
