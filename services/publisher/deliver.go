package publisher

import (
	"cmp"
	"context"
	"slices"

	"github.com/redis/go-redis/v9"

	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/redisconn"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/sinks/kafkasink"
	"github.com/shunt-cdc/shunt/services/sinks/redissink"
	"github.com/shunt-cdc/shunt/services/sinks/searchsink"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// courier delivers one stream's parcels. Nothing that it can reach moves a mark.
type courier struct {
	*service
	inspector *inspector
	producer  *kafkasink.Direct
}

func (s *service) withCourier(use func(*courier) error) error {
	producer, err := kafkasink.OpenDirect(s.cfg, s.kafka)
	if err != nil {
		return rpc.Status(err)
	}
	defer producer.Close()
	return use(&courier{s, newInspector(s.cfg), producer})
}

func (s *service) Write(peer publisherv1.Publisher_WriteServer) error {
	return s.withCourier(func(c *courier) error {
		return rpc.RespondToEach(peer, func(sequence uint64, request *publisherv1.WriteRequest) (*publisherv1.WriteResponse, error) {
			parcel, err := c.inspector.parcelOf(request)
			if err != nil {
				return nil, err
			}
			rejections, err := c.deliver(peer.Context(), parcel)
			return &publisherv1.WriteResponse{Sequence: sequence, Rejections: rejections}, err
		})
	})
}

func (s *service) Deliver(peer publisherv1.Publisher_DeliverServer) error {
	return s.withCourier(func(c *courier) error {
		return rpc.RespondToEach(peer, func(_ uint64, request *publisherv1.DeliverRequest) (*publisherv1.DeliverResponse, error) {
			switch {
			case request.GetFence() != nil:
				return c.replay(peer, request.GetFence())
			case request.GetWrites() == nil:
				return nil, rpc.Invalidf("expected a parcel or a fence")
			}
			rejections, err := c.deliver(peer.Context(), request.GetWrites())
			return &publisherv1.DeliverResponse{Rejections: rejections}, err
		})
	})
}

// deliver writes to the stores and then to Kafka, as a pipeline's stream does.
func (c *courier) deliver(ctx context.Context, parcel *publisherv1.DirectWrites) ([]*routerv1.Rejection, error) {
	writes, err := c.inspector.unpack(parcel)
	if err != nil {
		return nil, err
	}
	outcome := &sink.Batch{}
	if err := c.producer.Check(ctx, outcome, writes); err != nil {
		return nil, err
	}
	now, err := c.stamp(ctx, c.redis)
	if err != nil {
		return nil, err
	}
	if err := c.put(ctx, c.redis, outcome, writes, now); err != nil {
		return nil, err
	}
	return rejectionsOf(outcome), c.producer.Produce(ctx, unrejected(writes, outcome))
}

// stamp is zero without OpenSearch.
func (s *service) stamp(ctx context.Context, clock redis.Cmdable) (searchsink.Stamp, error) {
	if s.search == nil {
		return searchsink.Stamp{}, nil
	}
	return s.search.Stamp(ctx, clock)
}

// put writes to the stores. What they refuse goes to outcome.
func (s *service) put(ctx context.Context, client redis.Cmdable, outcome *sink.Batch, writes []*sink.Write, at searchsink.Stamp) error {
	if slices.ContainsFunc(writes, func(w *sink.Write) bool { return redissink.Expires(w.Destination) }) {
		if err := redisconn.Check(ctx, s.redis, true); err != nil {
			return err
		}
	}
	if err := redissink.Put(ctx, client, outcome, writes); err != nil || s.search == nil {
		return err
	}
	return s.search.Put(ctx, outcome, writes, at)
}

// unrejected leaves out the writes that share their offset with one that was rejected.
func unrejected(writes []*sink.Write, outcome *sink.Batch) []*sink.Write {
	rejected := map[int64]bool{}
	for _, l := range outcome.Rejected {
		rejected[l.Offset] = true
	}
	return slices.DeleteFunc(slices.Clone(writes), func(w *sink.Write) bool { return rejected[w.Offset] })
}

// rejectionsOf returns the first rejection of each offset, in order.
func rejectionsOf(outcome *sink.Batch) (rejections []*routerv1.Rejection) {
	for _, l := range outcome.Rejected {
		rejections = append(rejections, &routerv1.Rejection{Index: uint32(l.Offset), Route: l.Route, Reason: l.Reason, Detail: rpc.Text(l.Detail)})
	}
	slices.SortStableFunc(rejections, func(a, b *routerv1.Rejection) int { return cmp.Compare(a.Index, b.Index) })
	return slices.CompactFunc(rejections, func(a, b *routerv1.Rejection) bool { return a.Index == b.Index })
}
