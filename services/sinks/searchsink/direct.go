package searchsink

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/shunt-cdc/shunt/services/sinks/sink"
	"github.com/shunt-cdc/shunt/services/sinks/versions"
)

// directWriter writes documents that replace every document written before the writer was made, and no document written later.
type directWriter struct {
	client   *client
	versions versions.Direct
}

// NewDirectWriter implements sink.Client.
func (c *client) NewDirectWriter(ctx context.Context, state redis.Cmdable) (sink.DirectWriter, error) {
	direct, err := versions.NewDirect(ctx, Connector{}, state)
	return directWriter{c, direct}, err
}

func (d directWriter) leaseEnd() time.Time { return d.versions.LeaseStart.Add(d.client.lease) }

// Name implements sink.Writer.
func (directWriter) Name() string { return name }

// Expired implements sink.DirectWriter. It is true once too little of the lease is left to start writing.
func (d directWriter) Expired() bool { return time.Until(d.leaseEnd()) < d.client.lease/2 }

// Write implements sink.Writer. It sends one request at a time, so the documents are written in order.
func (d directWriter) Write(ctx context.Context, batches []*sink.Batch) error {
	return encodeAll(d.versions.Assign(batches), 0, func(r *request) error {
		r.err = d.client.send(ctx, r, d.leaseEnd())
		close(r.done)
		return r.err
	})
}
