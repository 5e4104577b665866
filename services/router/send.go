package router

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/internal/wire"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// delivery is a publisher's Deliver stream. It ends with its context.
type delivery struct {
	stream publisherv1.Publisher_DeliverClient
}

func (s *server) openDelivery(ctx context.Context) (delivery, error) {
	stream, err := s.publisher.Deliver(ctx)
	if err != nil {
		return delivery{}, s.errNoPublisher(err)
	}
	return delivery{stream}, nil
}

func (s *server) errNoPublisher(cause error) error {
	return rpc.Errorf(codes.Unavailable, "PUBLISHER_UNAVAILABLE", "no publisher answers at %s: %s", s.cfg.Service(config.Publisher).Address, rpc.Message(cause))
}

func (d delivery) ask(request *publisherv1.DeliverRequest) (*publisherv1.DeliverResponse, error) {
	// After io.EOF, Recv has the cause.
	if err := d.stream.Send(request); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return d.stream.Recv()
}

// guestState lets another service's records read the pipeline's state, and claim none of it.
type guestState struct{ *rehearsal }

func (guestState) ClaimFirstSeen(_ context.Context, days []*route.FirstSeenDay) error {
	return rpc.Errorf(codes.FailedPrecondition, "FIRST_SEEN",
		"a record reached route %s, whose first_seen knows records by their place in the source; produce it to the source topic", days[0].Route)
}

func (s *server) rehearsal() *rehearsal {
	return &rehearsal{redis: s.liveState(), owners: map[string]string{}}
}

func (s *server) Send(up routerv1.Router_SendServer) error {
	down, err := s.openDelivery(up.Context())
	if err != nil {
		return err
	}
	return rpc.RespondToEach(up, func(sequence uint64, request *routerv1.SendRequest) (*routerv1.SendResponse, error) {
		rejections, err := s.send(up.Context(), down, request)
		return &routerv1.SendResponse{Sequence: sequence, Rejections: rejections}, err
	})
}

func (s *server) send(ctx context.Context, down delivery, request *routerv1.SendRequest) (rejections []*routerv1.Rejection, _ error) {
	if n := len(request.Records); n == 0 || n > rpc.MaxEntries {
		return nil, rpc.Invalidf("expected 1 to %d records, got %d", rpc.MaxEntries, n)
	}
	topic, err := SourceTopic(s.cfg, request.Topic)
	if err != nil {
		return nil, err
	}
	records := make([]route.Record, len(request.Records))
	for i, r := range request.Records {
		records[i] = route.Record{RecordID: route.RecordID{Source: mark.Partition{Topic: topic}, Offset: int64(i)}, Key: rpc.Bytes(r.Key), Value: []byte(r.Value)}
	}
	parcel := &publisherv1.DirectWrites{}
	var recordOf []uint32
	size := 0
	// A splitter that lasted would not notice the pipeline claiming keys that were free.
	err = s.routes.plan().NewSplitter(&route.Stats{}).RouteRecords(ctx, records, guestState{s.rehearsal()}, func(record int, w route.Write) {
		if letter := w.Destination.GetDeadLetter(); letter != nil {
			rejections = append(rejections, &routerv1.Rejection{Index: uint32(record), Route: w.Destination.Route, Reason: letter.Reason, Detail: letter.Detail})
		} else if size <= wire.MaxOutputBytes {
			item := w.Direct()
			parcel.Items, recordOf, size = append(parcel.Items, item), append(recordOf, uint32(record)), size+proto.Size(item)
		}
	})
	if err != nil {
		return nil, err
	}
	if size > wire.MaxOutputBytes {
		return nil, rpc.Errorf(codes.ResourceExhausted, route.ReasonOutputLimit, "the outputs of the request pass %d MiB, so none was written; send fewer records in a request", wire.MaxOutputBytes>>20)
	}
	answer, err := down.ask(&publisherv1.DeliverRequest{Kind: &publisherv1.DeliverRequest_Writes{Writes: parcel}})
	for _, r := range answer.GetRejections() {
		r.Index = recordOf[r.Index]
		rejections = append(rejections, r)
	}
	slices.SortStableFunc(rejections, func(a, b *routerv1.Rejection) int { return cmp.Compare(a.Index, b.Index) })
	return rejections, err
}
