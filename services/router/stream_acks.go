package router

import (
	"context"
	"sync"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
)

// receiveFromPublisher adapts the publisher's replies for the ingest, and passes them to replyToIngest.
// When the publisher ends its stream without an error, the cause of the stream's end is io.EOF.
func (st *stream) receiveFromPublisher(ctx context.Context) {
	for {
		response, err := st.publisher.Recv()
		if err != nil {
			st.cancel(err)
			return
		}
		if ack := response.Reply.GetAck(); ack != nil {
			if ack.Sequence = st.acks.ackBatches(ack.Sequence); ack.Sequence == 0 {
				continue // The ack completes no fetch.
			}
		}
		if opened := response.Reply.GetOpened(); opened != nil {
			plan := st.routes.plan()
			opened.FirstSeen = plan.HasFirstSeen()
			if opened.LookupWriters, err = st.state.LookupWritersToAwait(ctx, plan); err != nil {
				st.cancel(err)
				return
			}
		}
		select {
		case st.replies <- response.Reply:
		case <-ctx.Done():
			return
		}
	}
}

// replyToIngest sends replies to the ingest until the stream ends, and returns the cause of the end.
// When the router is asked to stop, it sends one Drain, which makes the ingest close the stream.
func (st *stream) replyToIngest(ctx context.Context) error {
	stopping := st.stopping
	for {
		var reply *flowv1.Reply
		select {
		case reply = <-st.replies:
		case <-stopping:
			reply, stopping = &flowv1.Reply{Kind: &flowv1.Reply_Drain{Drain: &flowv1.Drain{}}}, nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if err := st.ingest.Send(&routerv1.SplitResponse{Reply: reply}); err != nil {
			return err
		}
	}
}

// ackTracker converts the publisher's acks, which count batches, into acks for the
// ingest, which count fetches. One fetch can turn into several batches, and is
// acked when the last of those batches is acked.
type ackTracker struct {
	mu sync.Mutex
	// lastAcked is the sequence number of the last batch that the publisher has acked.
	lastAcked uint64
	// unacked has an entry for each batch after lastAcked: the sequence number of the fetch that the batch completes, or 0.
	unacked []uint64
}

// addBatch records a batch that is about to be sent, and returns the batch's sequence number.
func (t *ackTracker) addBatch(completesFetch uint64) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unacked = append(t.unacked, completesFetch)
	return t.lastAcked + uint64(len(t.unacked))
}

// ackBatches records that all batches up to and including sequence are acked. It
// returns the sequence number of the last fetch that this ack completes, or 0.
func (t *ackTracker) ackBatches(sequence uint64) (fetch uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.lastAcked < sequence && len(t.unacked) > 0 {
		fetch = max(fetch, t.unacked[0])
		t.lastAcked, t.unacked = t.lastAcked+1, t.unacked[1:]
	}
	return fetch
}
