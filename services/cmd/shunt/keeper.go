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

// keeperPatience is how long a keeper may take to show that it is there.
const keeperPatience = 3 * time.Second

// keeperClient is a command's way to a pipeline's offsets.
type keeperClient struct {
	keeperv1.OffsetKeeperClient
	cfg *config.Config
	// overview sees the whole pipeline, through the same keeper.
	overview *overview.Client
}

// withKeeper makes a command of run. Keepers hold no state, so where none is
// running, one in this process does as well: a stopped pipeline can be operated too.
func (g *globals) withKeeper(run func(*cobra.Command, []string, *keeperClient) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		cfg, err := g.load()
		if err != nil {
			return err
		}
		if group := cmd.Flags().Lookup("group"); group != nil && cmp.Or(group.Value.String(), cfg.Kafka.Group) != cfg.Kafka.Group {
			cmd.SetContext(rpc.ForOtherGroup(cmd.Context()))
		}
		ctx, cancel := context.WithCancel(cmd.Context())
		defer cancel()
		conn, err := rpc.Dial(cfg, config.OffsetKeeper)
		if err == nil && !answers(ctx, conn) {
			_ = conn.Close()
			fmt.Fprintf(cmd.ErrOrStderr(), "No offset-keeper answers at %s, so this command runs its own.\n", cfg.Service(config.OffsetKeeper).Address)
			conn, err = keeper.Private(ctx, cfg)
		}
		if err != nil {
			return err
		}
		defer conn.Close()
		k := &keeperClient{keeperv1.NewOffsetKeeperClient(limited{conn}), cfg, overview.New(cfg, conn)}
		defer k.overview.Close()
		return callError(cfg, config.OffsetKeeper, run(cmd, args, k))
	}
}

func answers(ctx context.Context, conn *grpc.ClientConn) bool {
	ctx, cancel := context.WithTimeout(ctx, keeperPatience)
	defer cancel()
	_, err := healthv1.NewHealthClient(conn).Check(ctx, &healthv1.HealthCheckRequest{})
	return !rpc.Unreachable(err) && ctx.Err() == nil
}

// limited gives each call a deadline, where the command as a whole may wait for a person.
type limited struct{ *grpc.ClientConn }

func (l limited) Invoke(ctx context.Context, method string, req, resp any, options ...grpc.CallOption) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return l.ClientConn.Invoke(ctx, method, req, resp, options...)
}

// group returns the value of --group, or the file's. It is always sent, as the keeper that answers may have another default.
func (k *keeperClient) group(flag string) string { return cmp.Or(flag, k.cfg.Kafka.Group) }
