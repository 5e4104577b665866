package searchsink

import (
	"context"
	_ "embed"
	"slices"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
	"github.com/shunt-cdc/shunt/services/sinks/versions"
)

// Concurrency is the most bulk requests that a stream has in flight.
const Concurrency = 4

// streamWriter writes one pipeline stream to OpenSearch.
type streamWriter struct {
	*versions.Assigner
	client *client

	// slots holds a token for each request in flight.
	slots chan struct{}
	// started has every request in flight, and may still have requests that are done.
	started []*request
}

// NewStreamWriter implements sink.Client.
func (c *client) NewStreamWriter(stream *sink.Stream) sink.StreamWriter {
	return &streamWriter{Assigner: versions.NewAssigner(Connector{}, c.redis, stream), client: c, slots: make(chan struct{}, Concurrency)}
}

// WritesInBackground implements sink.StreamWriter.
func (*streamWriter) WritesInBackground() bool { return true }

func isForOpenSearch(d *flowv1.Destination) bool { return d.GetOpensearch() != nil }

// Write implements sink.Writer. It stores the versions in Redis, and then only starts the
// bulk requests. The batches wait for those requests, which end at the latest when ctx ends.
func (s *streamWriter) Write(ctx context.Context, batches []*sink.Batch) error {
	writes, err := s.Assign(ctx, batches)
	if err != nil {
		return err
	}
	return encodeAll(writes, requestSize(batches), func(r *request) error { return s.sendInBackground(ctx, r) })
}

// requestSize estimates the size of the first request for the batches' documents.
func requestSize(batches []*sink.Batch) (size int) {
	for _, w := range sink.SelectWrites(batches, nil, isForOpenSearch) {
		size += actionBytes + len(w.Destination.GetOpensearch().Index) + len(w.Key) + len(w.Value)
	}
	return min(size, MaxRequestBytes)
}

// sendInBackground starts to send a request. It first waits for a free slot, and for the earlier
// requests that the request must follow. It renews the lease if a tenth of the lease has passed.
// It returns the error of any earlier request that has failed.
func (s *streamWriter) sendInBackground(ctx context.Context, r *request) error {
	select {
	case s.slots <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	for _, earlier := range s.started {
		if r.mustFollow(earlier) {
			<-earlier.done
		}
		if earlier.isDone() && earlier.err != nil {
			return earlier.err
		}
	}
	s.started = append(slices.DeleteFunc(s.started, func(earlier *request) bool { return earlier.isDone() && earlier.err == nil }), r)
	leaseStart, err := s.LeaseStart(ctx, s.client.lease/10)
	if err != nil {
		return err
	}
	leaseEnd := leaseStart.Add(s.client.lease)
	go func() {
		r.err = s.client.send(ctx, r, leaseEnd)
		close(r.done)
		<-s.slots
	}()
	return nil
}
