package publisher

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/redis/go-redis/v9"

	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/sinks/kafkasink"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// Write serves the writes of another service.
func (s *service) Write(peer publisherv1.Publisher_WriteServer) error {
	return s.withDirectWriter(func(d *directWriter) error {
		return rpc.RespondToEach(peer, func(sequence uint64, request *publisherv1.WriteRequest) (*publisherv1.WriteResponse, error) {
			writes, err := d.validator.convertRequest(request)
			if err != nil {
				return nil, err
			}
			rejections, err := d.writeEach(peer.Context(), writes)
			return &publisherv1.WriteResponse{Sequence: sequence, Rejections: rejections}, err
		})
	})
}

// Deliver serves a router: either the outputs of Router.Send, or a replay of dead letters.
func (s *service) Deliver(peer publisherv1.Publisher_DeliverServer) error {
	return s.withDirectWriter(func(d *directWriter) error {
		return rpc.RespondToEach(peer, func(_ uint64, request *publisherv1.DeliverRequest) (*publisherv1.DeliverResponse, error) {
			switch {
			case request.GetFence() != nil:
				return s.replay(peer, request.GetFence())
			case request.GetWrites() == nil:
				return nil, rpc.Invalidf("expected writes or a fence")
			}
			rejections, err := d.writeEach(peer.Context(), request.GetWrites().Items)
			return &publisherv1.DeliverResponse{Rejections: rejections}, err
		})
	})
}

// directWriter writes what comes outside a pipeline's stream, for one gRPC call. It moves no mark.
type directWriter struct {
	*service
	validator   *validator
	kafkaWriter *kafkasink.DirectWriter
}

func (s *service) newDirectWriter(kafkaWriter *kafkasink.DirectWriter) *directWriter {
	return &directWriter{s, newValidator(s.cfg, s.requireConfigured), kafkaWriter}
}

func (s *service) withDirectWriter(use func(*directWriter) error) error {
	kafkaWriter, err := kafkasink.OpenDirect(s.cfg, s.kafka)
	if err != nil {
		return rpc.Status(err)
	}
	defer kafkaWriter.Close()
	return use(s.newDirectWriter(kafkaWriter))
}

// writeEach writes writes that are independent of each other: the rejection of one write does not stop any other.
func (d *directWriter) writeEach(ctx context.Context, writes []*publisherv1.DirectWrite) ([]*routerv1.Rejection, error) {
	if err := d.validator.checkWrites(writes); err != nil {
		return nil, err
	}
	groups := slices.Collect(slices.Chunk(writes, 1))
	for {
		stores, err := d.openStores(ctx, d.redis)
		if err != nil {
			return nil, err
		}
		// The stores' writers expire only if creating topics takes long. The topics exist after that, so the next attempt is quick.
		if rejections, err := d.write(ctx, stores, groups, nil); !errors.Is(err, errExpired) {
			return rejections, err
		}
	}
}

// openStores returns a writer for each store. From now on, a write of a pipeline's stream wins over these writers.
func (d *directWriter) openStores(ctx context.Context, state redis.Cmdable) (writers []sink.DirectWriter, _ error) {
	for _, store := range d.stores {
		writer, err := store.NewDirectWriter(ctx, state)
		if err != nil {
			return nil, err
		}
		writers = append(writers, writer)
	}
	return writers, nil
}

// errExpired means that nothing was written, because a store's writer was too old. See sink.DirectWriter.
var errExpired = errors.New("a store's writer has expired")

// note is the record that says what became of a replayed dead letter.
type note struct {
	key string
	deadletter.Note
}

// write is the path of all direct writes. As in a pipeline's stream, the stores get the batch first and Kafka last.
//
// Kafka gets all writes of a group or none. The stores get none if Kafka would refuse one. A replay passes a note for each group.
// write returns the first rejection of each group, with the group's index.
func (d *directWriter) write(ctx context.Context, stores []sink.DirectWriter, groups [][]*publisherv1.DirectWrite, notes []note) ([]*routerv1.Rejection, error) {
	b := sink.NewDirectBatch(groups)
	if err := d.kafkaWriter.Check(ctx, b); err != nil {
		return nil, err
	}
	b.DropRejected()
	if slices.ContainsFunc(stores, sink.DirectWriter.Expired) {
		return nil, errExpired
	}
	for _, store := range stores {
		if err := store.Write(ctx, []*sink.Batch{b}); err != nil {
			return nil, err
		}
	}
	if err := b.AwaitStores(); err != nil {
		return nil, err
	}
	b.DropRejected()
	rejections := firstRejections(b)
	return rejections, d.kafkaWriter.Deliver(ctx, b, notesByKey(notes, rejections))
}

// firstRejections returns the first rejection of each group of a direct batch, in the order of the groups.
func firstRejections(b *sink.Batch) (rejections []*routerv1.Rejection) {
	for _, l := range b.Rejected {
		rejections = append(rejections, &routerv1.Rejection{Index: uint32(l.Offset), Route: l.Route, Reason: l.Reason, Detail: rpc.ValidUTF8(l.Detail)})
	}
	slices.SortStableFunc(rejections, func(a, b *routerv1.Rejection) int { return cmp.Compare(a.Index, b.Index) })
	return slices.CompactFunc(rejections, func(a, b *routerv1.Rejection) bool { return a.Index == b.Index })
}

// notesByKey returns the notes to commit. The note of a rejected group gives the rejection as the reason why the letter stays open.
func notesByKey(notes []note, rejections []*routerv1.Rejection) map[string]deadletter.Note {
	if notes == nil {
		return nil
	}
	byKey := map[string]deadletter.Note{}
	for _, n := range notes {
		byKey[n.key] = n.Note
	}
	for _, r := range rejections {
		byKey[notes[r.Index].key] = deadletter.Note{Reason: r.Reason, Detail: r.Detail}
	}
	return byKey
}
