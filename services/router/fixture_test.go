package router

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/demo/embedded"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed/stored"
	"github.com/shunt-cdc/shunt/services/internal/wire"
	"github.com/shunt-cdc/shunt/services/router/route"
)

var discardLog = slog.New(slog.DiscardHandler)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectStatus(t *testing.T, err error, code codes.Code, reason string) {
	t.Helper()
	if status.Code(err) != code || rpc.Reason(err) != reason {
		t.Errorf("got %v (%s), want %v (%s)", err, rpc.Reason(err), code, reason)
	}
}

// fakePublisher acks each batch, sends a line to writes for each write, and refuses an Open.
type fakePublisher struct {
	publisherv1.UnimplementedPublisherServer
	writes chan string
}

func (p *fakePublisher) Publish(stream publisherv1.Publisher_PublishServer) error {
	var destinations wire.DestinationDecoder
	for {
		request, err := stream.Recv()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case request.GetOpen() != nil:
			return rpc.Errorf(codes.Aborted, "FENCED", "fenced")
		}
		if err := destinations.Decode(request.GetWrites()); err != nil {
			return err
		}
		for _, w := range route.Unpack(request.GetWrites(), request.Data) {
			p.writes <- fmt.Sprint(w.Offset, " ", w.Output().Topic, w.Destination.GetDeadLetter().GetReason())
		}
		ack := &flowv1.Reply{Kind: &flowv1.Reply_Ack{Ack: &flowv1.Ack{Sequence: request.GetWrites().Sequence}}}
		if err := stream.Send(&publisherv1.PublishResponse{Reply: ack}); err != nil {
			return err
		}
	}
}

// fixture is a running router, with embedded Kafka and Redis servers.
type fixture struct {
	*testing.T
	routerv1.RouterClient
	cfg       *config.Config
	redis     *miniredis.Miniredis
	published chan string
	stop      func()
	// nextOffset is the offset of the next record that newFetch makes.
	nextOffset int64
}

// serve runs a service until the test ends or stop is called, and returns a connection that is ready.
func serve(t *testing.T, cfg *config.Config, service string, run func(context.Context) error) (conn *grpc.ClientConn, stop func()) {
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- run(ctx) }()
	conn, err := rpc.Dial(cfg, service)
	check(t, err)
	t.Cleanup(func() { check(t, errors.Join(conn.Close(), <-ended)) })
	testbed.Eventually(t, service, func() error {
		if conn.Connect(); conn.GetState().String() != "READY" {
			return errors.New("not ready")
		}
		return nil
	})
	return conn, stop
}

func startRouter(t *testing.T, withPublisher bool, routes string) *fixture {
	servers, err := embedded.Start()
	check(t, err)
	t.Cleanup(servers.Close)
	f := &fixture{T: t, redis: servers.Redis, published: make(chan string, 100_000)}
	f.cfg, err = config.Parse("", fmt.Appendf(nil, `{pipeline: p, kafka: {brokers: [%q]}, redis: {url: "redis://%s"}, sources: [{topic: in, format: maxwell}],
		services: {router: {listen: %q}, publisher: {listen: %q}}, routes: [%s]}`, servers.Brokers()[0], f.redis.Addr(), testbed.FreeAddr(t), testbed.FreeAddr(t), routes))
	check(t, err)
	if withPublisher {
		serve(t, f.cfg, config.Publisher, func(ctx context.Context) error {
			return rpc.Serve(ctx, f.cfg, config.Publisher, discardLog, func(g grpc.ServiceRegistrar) {
				publisherv1.RegisterPublisherServer(g, &fakePublisher{writes: f.published})
			})
		})
	}
	conn, stop := serve(t, f.cfg, config.Router, func(ctx context.Context) error { return Run(ctx, f.cfg, discardLog) })
	f.RouterClient, f.stop = routerv1.NewRouterClient(conn), stop
	return f
}

func (f *fixture) openStream() routerv1.Router_SplitClient {
	stream, err := f.Split(f.Context())
	check(f, err)
	return stream
}

// newFetch makes a fetch with n inserts into table t.
func (f *fixture) newFetch(database string, n int) *routerv1.SplitRequest {
	values := make([]string, n)
	for i := range values {
		values[i] = fmt.Sprintf(`{"database":%q,"table":"t","type":"insert","data":{"id":%d}}`, database, f.nextOffset+int64(i))
	}
	data := stored.Of(f.nextOffset, values...).Bytes()
	partition := &flowv1.PartitionData{Topic: "in", From: f.nextOffset, Until: f.nextOffset + int64(n), Size: uint32(len(data))}
	f.nextOffset = partition.Until
	return &routerv1.SplitRequest{Kind: &routerv1.SplitRequest_Fetched{Fetched: &flowv1.Fetched{Sequence: uint64(f.nextOffset), Partitions: []*flowv1.PartitionData{partition}}}, Data: data}
}

// sendOnNewStream sends a request on a new stream, and returns the error of the first reply.
func (f *fixture) sendOnNewStream(request *routerv1.SplitRequest) error {
	ctx, cancel := context.WithCancel(f.Context())
	defer cancel()
	stream, err := f.Split(ctx)
	check(f, err)
	_ = stream.Send(request) // Recv has the error.
	_, err = stream.Recv()
	return err
}
