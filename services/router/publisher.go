package router

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc/codes"

	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

// directWriteStream is a publisher's Deliver stream, which carries the direct writes of Send and of a replay.
type directWriteStream struct {
	stream publisherv1.Publisher_DeliverClient
}

// openDirectWriteStream opens a stream that is closed when ctx ends.
func (s *server) openDirectWriteStream(ctx context.Context) (directWriteStream, error) {
	stream, err := s.publisherClient.Deliver(s.withInProcessStreams(ctx))
	if err != nil {
		return directWriteStream{}, s.errNoPublisher(err)
	}
	return directWriteStream{stream}, nil
}

// call sends one request, and waits for its response.
func (d directWriteStream) call(request *publisherv1.DeliverRequest) (*publisherv1.DeliverResponse, error) {
	// io.EOF from Send means that the stream has ended. Recv then returns the cause.
	if err := d.stream.Send(request); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return d.stream.Recv()
}

func (s *server) errNoPublisher(cause error) error {
	return rpc.Errorf(codes.Unavailable, "PUBLISHER_UNAVAILABLE", "no publisher answers at %s: %s", s.cfg.Service(config.Publisher).Address, rpc.Message(cause))
}
