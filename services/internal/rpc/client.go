package rpc

import (
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/dns"
	"google.golang.org/grpc/resolver/manual"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/wire"
)

func init() {
	// A restarted container comes back at another address. By default, gRPC would resolve the name
	// again only after 30 s.
	dns.SetMinResolutionInterval(time.Second)
}

// Dial returns a connection that spreads calls over a service's replicas. It connects on first use,
// and keeps trying until a replica responds. Each call names the pipeline, so that a service of
// another pipeline refuses the call.
func Dial(cfg *config.Config, service string) (*grpc.ClientConn, error) {
	var replicas []Replica
	for _, address := range cfg.Addresses(service) {
		replicas = append(replicas, Replica{Address: address, configuredAddress: address})
	}
	if len(replicas) == 1 {
		return dial(cfg, "dns:///"+replicas[0].Address)
	}
	return dialList(cfg, replicas...)
}

// dialList returns a connection to a fixed list of replicas.
func dialList(cfg *config.Config, replicas ...Replica) (*grpc.ClientConn, error) {
	var state resolver.State
	for _, r := range replicas {
		state.Addresses = append(state.Addresses, resolver.Address{Addr: r.Address, ServerName: r.configuredAddress})
	}
	list := manual.NewBuilderWithScheme("list")
	list.InitialState(state)
	return dial(cfg, "list:///replicas", grpc.WithResolvers(list))
}

func dial(cfg *config.Config, target string, extra ...grpc.DialOption) (*grpc.ClientConn, error) {
	options, err := dialCredentials(cfg)
	if err != nil {
		return nil, err
	}
	options = append(options,
		grpc.WithPerRPCCredentials(pipelineHeaders(cfg)),
		grpc.WithStreamInterceptor(callInProcess),
		grpc.WithDisableServiceConfig(),
		grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"round_robin": {}}]}`),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(wire.Codec{}), grpc.MaxCallRecvMsgSize(wire.MaxMessageBytes)),
		experimental.WithBufferPool(&wire.Pool),
		grpc.WithWriteBufferSize(socketBuffer),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingAfter, Timeout: pingTimeout, PermitWithoutStream: true}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 500 * time.Millisecond},
			MinConnectTimeout: pingTimeout,
		}),
	)
	return grpc.NewClient(target, append(options, extra...)...)
}
