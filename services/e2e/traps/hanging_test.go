package traps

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

// hang is a transaction that is open in OUT with the record "hanging". Until a marker is
// written for it, the embedded coordinator says that the transaction has another state.
type hang struct {
	// markers counts those written, and starts the producers started under its id before that.
	markers, starts atomic.Int32
	forbidden       atomic.Bool
	// bumps is how far the coordinator's epoch is ahead of the transaction's.
	bumps atomic.Int32
}

func newHangingRig(t *testing.T) *rig {
	if testbed.Real() {
		t.Skip("needs a broker that reports a chosen state; make chaos-kills meets the real fault")
	}
	r := newRig(t)
	r.open.OutputTopics = []string{r.Name + "{TABLE}"}
	r.CreateTopic("OUT", 1)
	return r
}

func (r *rig) idOf(instance string) string { return kafkaconn.TransactionalID(r.open.Group, instance) }

func (r *rig) leaveHanging(transactionalID, state string) *hang {
	h, ctx, cluster := &hang{}, r.t.Context(), r.Embedded.Kafka
	h.bumps.Store(1)
	producer := r.Client(kgo.TransactionalID(transactionalID), kgo.TransactionTimeout(2*testbed.Patience))
	if err := producer.BeginTransaction(); err != nil {
		r.t.Fatal(err)
	}
	record := must(producer.ProduceSync(ctx, &kgo.Record{Topic: r.Name + "OUT", Value: []byte("hanging")}).First())
	cluster.ControlKey(kmsg.DescribeTransactions.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		if cluster.KeepControl(); h.markers.Load() > 0 || !slices.Contains(req.(*kmsg.DescribeTransactionsRequest).TransactionalIDs, transactionalID) {
			return nil, nil, false
		}
		resp := req.ResponseKind().(*kmsg.DescribeTransactionsResponse)
		resp.TransactionStates = []kmsg.DescribeTransactionsResponseTransactionState{{
			TransactionalID: transactionalID, State: state, ProducerID: record.ProducerID, ProducerEpoch: record.ProducerEpoch + int16(h.bumps.Load()),
		}}
		return resp, nil, true
	})
	cluster.ControlKey(kmsg.InitProducerID.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		if id := req.(*kmsg.InitProducerIDRequest).TransactionalID; id != nil && *id == transactionalID && h.markers.Load() == 0 {
			h.starts.Add(1)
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

func (h *hang) want(t *testing.T, markers int32) {
	t.Helper()
	if h.markers.Load() != markers || h.starts.Load() > 0 {
		t.Fatalf("%d markers were written, want %d; %d producers erased the decision", h.markers.Load(), markers, h.starts.Load())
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
				r := newHangingRig(t)
				r.Embedded.Kafka.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DescribeProducers}, Topic: r.CreateTopic("A_UNREADABLE", 1), Err: kerr.TopicAuthorizationFailed, Count: -1})
				h := r.leaveHanging(r.idOf(instance), state)
				must(r.begin(r.open)).mustWrite("next")
				h.want(t, 1)
				wantValues(t, r.Bed, append(slices.Clone(visible), "next")...)
			})
		}
	}
}

func TestAReplayEndsAHangingTransactionFirst(t *testing.T) {
	r := newHangingRig(t)
	h := r.leaveHanging(r.idOf(":replay"), "CompleteCommit")
	replay := replayer{r.Bed, must(r.publisher.Deliver(t.Context()))}
	must(replay.ask(&publisherv1.DeliverRequest{Kind: &publisherv1.DeliverRequest_Fence{Fence: &publisherv1.Fence{OutputTopics: r.open.OutputTopics}}}))
	h.want(t, 1)
	wantValues(t, r.Bed, "hanging")
}

func TestWithoutTheRightToEndAHangingTransactionItsDecisionIsKept(t *testing.T) {
	for state, advice := range map[string][]string{
		"CompleteCommit": {"decision was to commit", "Do not abort it"},
		"CompleteAbort":  {"decision was to abort", "OUT --partition 0 --start-offset 0"},
	} {
		t.Run(state, func(t *testing.T) {
			r := newHangingRig(t)
			h := r.leaveHanging(r.idOf("a"), state)
			h.forbidden.Store(true)
			_, err := r.begin(r.open)
			wantError(t, err, append(advice, "Alter or ClusterAction on the cluster")...)
			h.want(t, 0)
			h.forbidden.Store(false)
			must(r.begin(r.open))
			wantValues(t, r.Bed, visibleAfter[state]...)
		})
	}
}

func TestAHangingTransactionWithoutADecisionHoldsTheFlow(t *testing.T) {
	r := newHangingRig(t)
	h := r.leaveHanging(r.idOf("a"), "CompleteCommit")
	h.bumps.Store(2)
	_, err := r.begin(r.open)
	wantError(t, err, "hanging in "+r.Name+"OUT/0 from offset 0", "no longer knows")
	h.want(t, 0)
}

func TestOtherTransactionsAreLeftAlone(t *testing.T) {
	for name, leave := range map[string]func(*rig) *hang{
		"a live one":            func(r *rig) *hang { return r.leaveHanging(r.idOf("b"), "Ongoing") },
		"another application's": func(r *rig) *hang { return r.leaveHanging("billing", "CompleteAbort") },
		"of a group with a longer name": func(r *rig) *hang {
			r.Client(kgo.ConsumerGroup(r.open.Group+".eu"), kgo.ConsumeTopics(r.open.Partitions[0].Topic))
			must(r.Embedded.Kafka.WaitGroupStable(r.t.Context(), r.open.Group+".eu", 1))
			return r.leaveHanging(r.idOf("eu.a"), "CompleteAbort")
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newHangingRig(t)
			h := leave(r)
			must(r.begin(r.open)).mustWrite("next")
			h.want(t, 0)
		})
	}
}

// The stream's next commit would publish the aborted records.
func TestAnAbortThatMayHangInAnUnreadableTopicHoldsTheFlow(t *testing.T) {
	r := newHangingRig(t)
	publisher := r.pipeline.Service(testbed.Publisher)
	publisher.Kill()
	r.pipeline.Write("kafka: {session_timeout: 1s}" + split)
	publisher.Start()
	r.publisher = publisherv1.NewPublisherClient(publisher.Dial())
	r.Embedded.Kafka.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DescribeProducers}, Topic: r.Name + "OUT", Err: kerr.TopicAuthorizationFailed, Count: -1})
	h := r.leaveHanging(r.idOf("a"), "CompleteAbort")
	testbed.Eventually(t, "the stream to name the ACL", func() error {
		if _, err := r.begin(r.open); !strings.Contains(fmt.Sprint(err), "Read on topic "+r.Name+"OUT") {
			h.want(t, 0)
			return fmt.Errorf("it says %w", err)
		}
		return nil
	})
	h.want(t, 0)
}

// The broker may have restarted, and only the next stream looks for hanging transactions.
func TestAStreamEndsWhenItsProducerLosesAConnection(t *testing.T) {
	for name, key := range map[string]kmsg.Key{"busy": kmsg.Produce, "idle": kmsg.DescribeTransactions} {
		t.Run(name, func(t *testing.T) {
			r := newHangingRig(t)
			s := must(r.begin(r.open))
			r.Embedded.Kafka.ControlKey(key.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
				return nil, context.Canceled, true // Hangs up, once.
			})
			err := s.write("a")
			if err == nil && name == "idle" {
				_, err = s.peer.Recv()
			}
			wantError(t, err, "the connection to Kafka broker")
		})
	}
}
