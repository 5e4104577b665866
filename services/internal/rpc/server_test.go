package rpc_test

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	reflectionv1 "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

const token = "0123456789abcdef"

var quiet = slog.New(slog.DiscardHandler)

// keeper is a fake whose Get succeeds, or panics if the group is named "panic".
type keeper struct {
	keeperv1.UnimplementedOffsetKeeperServer
}

func (keeper) Get(_ context.Context, req *keeperv1.GetRequest) (*keeperv1.GetResponse, error) {
	if req.Group == "panic" {
		panic(token)
	}
	return &keeperv1.GetResponse{}, nil
}

// router is a fake. Its Split reports the size of the first request as an error, and its Tap
// panics.
type router struct {
	routerv1.UnimplementedRouterServer
}

func (router) Split(stream routerv1.Router_SplitServer) error {
	req, err := stream.Recv()
	if err != nil {
		return err
	}
	return status.Errorf(codes.AlreadyExists, "%d bytes", len(req.Data))
}

func (router) Tap(*routerv1.TapRequest, routerv1.Router_TapServer) error { panic(token) }

// settings returns a pipeline file with the router at addr. services is more YAML for the services
// section.
func settings(t *testing.T, addr, services string) *config.Config {
	t.Helper()
	listen, _, _ := strings.Cut(addr, ",")
	cfg, err := config.Parse("test.yaml", fmt.Appendf(nil, "pipeline: p\nservices: {router: {listen: %q, address: %q}, %s}", listen, addr, services))
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func inBackground(t *testing.T, serve func(context.Context) error) {
	done := make(chan error)
	go func() { done <- serve(t.Context()) }()
	t.Cleanup(func() {
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
}

func serve(t *testing.T, services string) (addr string) {
	addr = testbed.FreeAddr(t)
	cfg, listening := settings(t, addr, services), make(chan struct{})
	inBackground(t, func(ctx context.Context) error {
		return rpc.Serve(ctx, cfg, config.Router, quiet, func(server grpc.ServiceRegistrar) {
			keeperv1.RegisterOffsetKeeperServer(server, keeper{})
			routerv1.RegisterRouterServer(server, router{})
			close(listening)
		})
	})
	<-listening
	return addr
}

func dial(t *testing.T, addr, services string) *grpc.ClientConn {
	t.Helper()
	conn, err := rpc.Dial(settings(t, addr, services), config.Router)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func get(t *testing.T, conn *grpc.ClientConn, group string) error {
	_, err := keeperv1.NewOffsetKeeperClient(conn).Get(t.Context(), &keeperv1.GetRequest{Group: group})
	return err
}

func listServices(t *testing.T, conn *grpc.ClientConn) error {
	stream, err := reflectionv1.NewServerReflectionClient(conn).ServerReflectionInfo(t.Context())
	if err == nil {
		_ = stream.Send(&reflectionv1.ServerReflectionRequest{MessageRequest: &reflectionv1.ServerReflectionRequest_ListServices{}})
		_, err = stream.Recv()
	}
	return err
}

func TestOnlyTheRightCredentialsGetIn(t *testing.T) {
	ours, theirs, named := testbed.NewCertificates(t, "127.0.0.1"), testbed.NewCertificates(t, "127.0.0.1"), testbed.NewCertificates(t, "shunt.test")
	withToken, withTLS := "token: "+token, "tls: "+ours.Settings()
	mutual, trusting := "mutual_tls: true, "+withTLS, fmt.Sprintf("tls: {ca_file: %q}", ours.CA)
	otherCA := fmt.Sprintf("mutual_tls: true, tls: {ca_file: %q, cert_file: %q, key_file: %q}", ours.CA, theirs.Cert, theirs.Key)

	for name, c := range map[string]struct {
		server, client string
		want           codes.Code
		cause          string
	}{
		"open":                     {},
		"token":                    {server: withToken, client: withToken},
		"no token":                 {withToken, "", codes.Unauthenticated, "needs its services.token"},
		"longer token":             {withToken, withToken + "0", codes.Unauthenticated, "not this service's"},
		"TLS":                      {server: withTLS, client: trusting},
		"TLS, key kept from us":    {server: withTLS, client: fmt.Sprintf("tls: {ca_file: %q, cert_file: absent, key_file: absent}", ours.CA)},
		"TLS, no token":            {withTLS + ", " + withToken, trusting, codes.Unauthenticated, "services.token"},
		"no TLS":                   {withTLS, "", codes.Unavailable, ""},
		"unknown authority":        {withTLS, "tls: true", codes.Unavailable, "unknown authority"},
		"other name":               {"tls: " + named.Settings(), "tls: " + named.Settings(), codes.Unavailable, "127.0.0.1"},
		"server_name":              {server: "tls: " + named.Settings(), client: fmt.Sprintf("tls: {ca_file: %q, server_name: shunt.test}", named.CA)},
		"mutual":                   {server: mutual, client: mutual},
		"mutual, no certificate":   {mutual, trusting, codes.Unauthenticated, "client certificate"},
		"mutual, a stranger's":     {mutual, otherCA, codes.Unavailable, ""},
		"both, only a certificate": {mutual + ", " + withToken, mutual, codes.Unauthenticated, "services.token"},
		"both, only the token":     {mutual + ", " + withToken, trusting + ", " + withToken, codes.Unauthenticated, "client certificate"},
	} {
		t.Run(name, func(t *testing.T) {
			addr := serve(t, c.server)
			for _, addresses := range []string{addr, addr + "," + addr} {
				conn := dial(t, addresses, c.client)
				for _, err := range []error{get(t, conn, ""), listServices(t, conn)} {
					if said := rpc.Message(err); status.Code(err) != c.want || !strings.Contains(said, c.cause) || strings.Contains(said, token) {
						t.Errorf("got %v, want %v with %q", err, c.want, c.cause)
					}
				}
				if _, err := healthv1.NewHealthClient(conn).Check(t.Context(), &healthv1.HealthCheckRequest{}); err != nil && c.want != codes.Unavailable {
					t.Errorf("a probe was refused: %v", err)
				}
			}
		})
	}
}

func TestOnlyThePipelinesStreamsTakeLargeRequests(t *testing.T) {
	conn := dial(t, serve(t, ""), "")
	large := strings.Repeat("x", rpc.MaxRequestBytes)
	if err := get(t, conn, large[:len(large)-8]); err != nil {
		t.Errorf("below the limit: %v", err)
	}
	if err := get(t, conn, large); status.Code(err) != codes.ResourceExhausted {
		t.Errorf("a large call: %v", err)
	}
	tap, err := conn.NewStream(t.Context(), &grpc.StreamDesc{ServerStreams: true}, routerv1.Router_Tap_FullMethodName)
	if err != nil {
		t.Fatal(err)
	}
	if err := cmp.Or(tap.SendMsg(&keeperv1.GetRequest{Group: large}), tap.RecvMsg(&routerv1.TapResponse{})); status.Code(err) != codes.ResourceExhausted {
		t.Errorf("a large request on another stream: %v", err)
	}
	split, err := routerv1.NewRouterClient(conn).Split(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	_ = split.Send(&routerv1.SplitRequest{Data: []byte(large + large)})
	if _, err := split.Recv(); rpc.Message(err) != fmt.Sprint(2*len(large), " bytes") {
		t.Errorf("a large batch: %v", err)
	}
}

func TestPanicEndsOnlyItsCall(t *testing.T) {
	conn := dial(t, serve(t, ""), "")
	tap, err := routerv1.NewRouterClient(conn).Tap(t.Context(), &routerv1.TapRequest{})
	if err == nil {
		_, err = tap.Recv()
	}
	for _, err := range []error{err, get(t, conn, "panic")} {
		if status.Code(err) != codes.Internal || strings.Contains(rpc.Message(err), token) {
			t.Errorf("got %v, want INTERNAL without the panic's value", err)
		}
	}
	if err := get(t, conn, ""); err != nil {
		t.Errorf("afterwards: %v", err)
	}
}
