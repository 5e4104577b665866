package router

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/internal/wire"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// Send routes another service's records, and responds to each request once its outputs are delivered.
func (s *server) Send(caller routerv1.Router_SendServer) error {
	publisher, err := s.openDirectWriteStream(caller.Context())
	if err != nil {
		return err
	}
	return rpc.RespondToEach(caller, func(sequence uint64, request *routerv1.SendRequest) (*routerv1.SendResponse, error) {
		rejections, err := s.routeAndDeliver(caller.Context(), publisher, request)
		return &routerv1.SendResponse{Sequence: sequence, Rejections: rejections}, err
	})
}

// routeAndDeliver handles one request of Send. A record that a route or a sink fails on
// becomes a rejection in the response, and not a dead letter.
func (s *server) routeAndDeliver(ctx context.Context, publisher directWriteStream, request *routerv1.SendRequest) (rejections []*routerv1.Rejection, _ error) {
	if n := len(request.Records); n == 0 || n > rpc.MaxEntries {
		return nil, rpc.Invalidf("expected 1 to %d records, got %d", rpc.MaxEntries, n)
	}
	topic, err := SourceTopic(s.cfg, request.Topic)
	if err != nil {
		return nil, err
	}
	records := make([]route.Record, len(request.Records))
	for i, r := range request.Records {
		records[i] = route.Record{Source: mark.Partition{Topic: topic}, Offset: int64(i), Key: rpc.OptionalBytes(r.Key), Value: []byte(r.Value)}
	}
	writes := &publisherv1.DirectWrites{}
	var recordOf []uint32 // For each write, the index of its record.
	size := 0
	// Each request gets a new splitter. A splitter remembers the claims that it was granted, and
	// these claims are not stored. So an older splitter would not notice when the pipeline claims the same keys.
	err = s.routes.plan().NewSplitter(&route.Stats{}).RouteRecords(ctx, records, s.state.NewReadOnlyState(), func(record int, w route.Write) {
		if letter := w.Destination.GetDeadLetter(); letter != nil {
			rejections = append(rejections, &routerv1.Rejection{Index: uint32(record), Route: w.Destination.Route, Reason: letter.Reason, Detail: letter.Detail})
		} else if size <= wire.MaxOutputBytes {
			item := w.Direct()
			writes.Items, recordOf, size = append(writes.Items, item), append(recordOf, uint32(record)), size+proto.Size(item)
		}
	})
	if err != nil {
		return nil, err
	}
	if size > wire.MaxOutputBytes {
		return nil, rpc.Errorf(codes.ResourceExhausted, route.ReasonOutputLimit, "the outputs of the request pass %d MiB, so none was written; send fewer records in a request", wire.MaxOutputBytes>>20)
	}
	response, err := publisher.call(&publisherv1.DeliverRequest{Kind: &publisherv1.DeliverRequest_Writes{Writes: writes}})
	for _, r := range response.GetRejections() {
		r.Index = recordOf[r.Index]
		rejections = append(rejections, r)
	}
	slices.SortStableFunc(rejections, func(a, b *routerv1.Rejection) int { return cmp.Compare(a.Index, b.Index) })
	return rejections, err
}
