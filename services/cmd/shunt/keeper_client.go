package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/cli/overview"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	keeper "github.com/shunt-cdc/shunt/services/offset-keeper"
)

// keeperProbeTimeout is how long a command waits for a running keeper to respond, before the command starts
// its own.
const keeperProbeTimeout = 3 * time.Second

// keeperClient is the client through which a command reads and changes a pipeline's offsets.
type keeperClient struct {
	keeperv1.OffsetKeeperClient
	cfg *config.Config
	// overview takes snapshots of the whole pipeline. It uses the same connection to the keeper.
	overview *overview.Client
}

// withKeeper returns a cobra RunE function that calls run with a keeperClient.
//
// If no keeper is reachable, it starts a private keeper in this process. That works because keepers hold no
// state of their own, and it lets commands operate on a stopped pipeline.
func (g *globalFlags) withKeeper(run func(*cobra.Command, []string, *keeperClient) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		cfg, err := g.loadConfig()
		if err != nil {
			return err
		}
		if group := cmd.Flags().Lookup("group"); group != nil && cmp.Or(group.Value.String(), cfg.Kafka.Group) != cfg.Kafka.Group {
			cmd.SetContext(rpc.ForOtherGroup(cmd.Context()))
		}
		ctx, cancel := context.WithCancel(cmd.Context())
		defer cancel()
		conn, err := rpc.Dial(cfg, config.OffsetKeeper)
		if err == nil && !isReachable(ctx, conn) {
			_ = conn.Close()
			fmt.Fprintf(cmd.ErrOrStderr(), "No offset-keeper answers at %s, so this command runs its own.\n", cfg.Service(config.OffsetKeeper).Address)
			conn, err = keeper.StartInProcess(ctx, cfg)
		}
		if err != nil {
			return err
		}
		defer conn.Close()
		k := &keeperClient{keeperv1.NewOffsetKeeperClient(connWithDeadline{conn}), cfg, overview.New(cfg, conn)}
		defer k.overview.Close()
		return readableError(cfg, config.OffsetKeeper, run(cmd, args, k))
	}
}

// isReachable says whether a server responds on conn within keeperProbeTimeout, whatever its health.
func isReachable(ctx context.Context, conn *grpc.ClientConn) bool {
	ctx, cancel := context.WithTimeout(ctx, keeperProbeTimeout)
	defer cancel()
	_, err := healthv1.NewHealthClient(conn).Check(ctx, &healthv1.HealthCheckRequest{})
	return !rpc.Unreachable(err) && ctx.Err() == nil
}

// connWithDeadline gives each unary call its own deadline. One deadline for the whole command would not work,
// because a command may wait for a person to confirm.
type connWithDeadline struct{ *grpc.ClientConn }

func (c connWithDeadline) Invoke(ctx context.Context, method string, req, resp any, options ...grpc.CallOption) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return c.ClientConn.Invoke(ctx, method, req, resp, options...)
}

// groupOrDefault returns flag, which is the value of --group, or else the group of the pipeline file. Requests
// always name their group, because the keeper that responds may have a different default.
func (k *keeperClient) groupOrDefault(flag string) string { return cmp.Or(flag, k.cfg.Kafka.Group) }
