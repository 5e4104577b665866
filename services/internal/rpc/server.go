// Package rpc holds the gRPC and HTTP code that all four services share: how they listen,
// authenticate callers, find each other, detect a dead connection and report an error.
//
// Read server.go and client.go first. errors.go has the helpers that handlers use most.
package rpc

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/wire"
)

// DrainTimeout is how long work in flight may take to finish at a shutdown or a rebalance.
const DrainTimeout = 5 * time.Second

// A connection on which nothing arrives is closed after pingAfter+pingTimeout. gRPC does not let a
// client ping sooner than after 10 s.
const (
	pingAfter   = 10 * time.Second
	pingTimeout = 4 * time.Second
)

// A stream's flow-control window bounds the bytes that wait in a receiver that has stopped reading.
// The connection's window is larger, so that one stalled stream does not block the other streams.
// The router's stream window is smaller, because the bytes that wait there are compressed, and
// their records must still be delivered within DrainTimeout.
const (
	streamWindow     = 2 << 20
	routerWindow     = 512 << 10
	connectionWindow = 64 << 20
	socketBuffer     = 256 << 10
)

// Serve runs a service's gRPC server, with health and reflection, until ctx
// ends. It then refuses new calls and gives open calls DrainTimeout to finish.
func Serve(ctx context.Context, cfg *config.Config, service string, log *slog.Logger, register func(grpc.ServiceRegistrar)) error {
	transport, err := serverCredentials(cfg)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", cfg.Service(service).Listen)
	if err != nil {
		return fmt.Errorf("%w; to use another address, set services.%s.listen", err, service)
	}
	window := int32(streamWindow)
	if service == config.Router {
		window = routerWindow
	}
	server := grpc.NewServer(
		grpc.Creds(transport),
		grpc.InTapHandle(newAuthenticator(cfg).checkCallHeaders(newPipelineCheck(cfg, service))),
		grpc.ChainUnaryInterceptor(interceptor{log}.unary),
		grpc.ChainStreamInterceptor(interceptor{log}.stream),
		grpc.ForceServerCodecV2(limitedCodec{}),
		experimental.BufferPool(&wire.Pool),
		grpc.MaxRecvMsgSize(wire.MaxMessageBytes),
		grpc.StaticStreamWindowSize(window),
		grpc.StaticConnWindowSize(connectionWindow),
		grpc.ReadBufferSize(socketBuffer),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: pingAfter, Timeout: pingTimeout}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: pingAfter / 2, PermitWithoutStream: true}),
	)
	services := newRegistrar(ctx, server, cfg.Service(service), interceptor{log})
	register(services)
	healthServer := health.NewServer()
	for name := range server.GetServiceInfo() {
		healthServer.SetServingStatus(name, healthv1.HealthCheckResponse_SERVING)
	}
	healthv1.RegisterHealthServer(server, healthServer)
	reflection.Register(server)

	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	log.Info("listening", "address", listener.Addr().String())
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	services.withdraw()
	healthServer.Shutdown()
	deadline := time.AfterFunc(DrainTimeout, server.Stop)
	defer deadline.Stop()
	drainEnd := time.Now().Add(DrainTimeout)
	server.GracefulStop()
	services.awaitCalls(drainEnd)
	log.Info("stopped")
	return nil
}
