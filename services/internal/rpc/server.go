// Package rpc holds what all four services share of gRPC: how they listen,
// find each other, notice a dead link and report an error.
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

// A silent link is given up after pingAfter+pingTimeout. gRPC lets no client ping sooner.
const (
	pingAfter   = 10 * time.Second
	pingTimeout = 4 * time.Second
)

// The stream window bounds what waits in a receiver that has stopped reading.
// The connection's is larger, so that one stalled stream holds up no other.
// What waits in a router is compressed, and must still drain in time.
const (
	streamWindow     = 2 << 20
	routerWindow     = 512 << 10
	connectionWindow = 64 << 20
	socketBuffer     = 256 << 10
)

// Serve runs a service's gRPC server, with health and reflection, until ctx
// ends. It then refuses new calls and gives open ones DrainTimeout to finish.
func Serve(ctx context.Context, cfg *config.Config, service string, log *slog.Logger, register func(*grpc.Server)) error {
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
		grpc.InTapHandle(newGate(cfg).admitCall(newPipelineCheck(cfg, service))),
		grpc.ChainUnaryInterceptor(guard{log}.unary),
		grpc.ChainStreamInterceptor(guard{log}.stream),
		grpc.ForceServerCodecV2(limitedCodec{}),
		experimental.BufferPool(&wire.Pool),
		grpc.MaxRecvMsgSize(wire.MaxMessageBytes),
		grpc.StaticStreamWindowSize(window),
		grpc.StaticConnWindowSize(connectionWindow),
		grpc.ReadBufferSize(socketBuffer),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: pingAfter, Timeout: pingTimeout}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: pingAfter / 2, PermitWithoutStream: true}),
	)
	register(server)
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
	healthServer.Shutdown()
	deadline := time.AfterFunc(DrainTimeout, server.Stop)
	defer deadline.Stop()
	server.GracefulStop()
	log.Info("stopped")
	return nil
}
