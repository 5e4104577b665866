package router

import (
	"context"
	"errors"
	"io"

	"github.com/shunt-cdc/shunt/services/internal/wire"
)

// sendToPublisher sends the jobs in the order of the queue. After the last job, it closes the sending side of the publisher's stream.
func (st *stream) sendToPublisher(ctx context.Context) {
	var destinations wire.DestinationEncoder
	for {
		select {
		case <-ctx.Done():
			return
		case j, more := <-st.jobs:
			if !more {
				_ = st.publisher.CloseSend() // CloseSend always returns nil.
				return
			}
			err := st.sendJob(j, &destinations)
			if errors.Is(err, io.EOF) {
				return // The publisher has ended the stream. receiveFromPublisher gets the cause.
			}
			if err != nil {
				st.cancel(err)
				return
			}
		}
	}
}

// sendJob sends a job's requests as its worker makes them, and returns when the worker has made the last one.
func (st *stream) sendJob(j *job, destinations *wire.DestinationEncoder) error {
	defer st.inFlightBytes.Release(j.bytes)
	for r := range j.requests {
		if writes := r.request.GetWrites(); writes != nil {
			writes.Sequence = st.acks.addBatch(r.completesFetch)
			st.taps.offer(writes, r.request.Data)
			destinations.Encode(writes)
		}
		if err := st.publisher.Send(r.request); err != nil {
			return err
		}
	}
	return j.err
}
