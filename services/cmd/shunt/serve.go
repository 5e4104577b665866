package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/shunt-cdc/shunt/services/ingest"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	keeper "github.com/shunt-cdc/shunt/services/offset-keeper"
	"github.com/shunt-cdc/shunt/services/publisher"
	"github.com/shunt-cdc/shunt/services/router"
)

// runFunc runs one or more services until ctx ends. It then drains them and returns.
type runFunc func(ctx context.Context, cfg *config.Config, log *slog.Logger) error

var services = map[string]struct {
	summary string
	run     runFunc
}{
	config.Ingest:       {"Run an ingest, which reads the source topics", ingest.Run},
	config.Router:       {"Run a router, which applies the routes", router.Run},
	config.OffsetKeeper: {"Run an offset-keeper, which keeps offsets in Redis", keeper.Run},
	config.Publisher:    {"Run a publisher, which writes the outputs", publisher.Run},
}

func serviceCommands(g *globalFlags) []*cobra.Command {
	commands := []*cobra.Command{serviceCommand(g, "run", "Run all four services in one process", runAll)}
	for _, name := range config.ServiceNames {
		commands = append(commands, serviceCommand(g, name, services[name].summary, runService(name)))
	}
	return commands
}

func serviceCommand(g *globalFlags, name, summary string, run runFunc) *cobra.Command {
	return &cobra.Command{
		Use:   name,
		Short: summary,
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := g.loadConfig()
			if err != nil {
				return err
			}
			// Every service checks the routes, so that a mistake is reported by whichever service starts first. Only
			// an offset-keeper may run with a file that has no routes.
			if len(cfg.Routes) > 0 || name != config.OffsetKeeper {
				if err := router.Check(cfg); err != nil {
					return err
				}
			}
			if os.Getenv("GOGC") == "" {
				keepGCHeadroom(gcHeadroom(name))
			}
			return withCPUProfile(func() error { return run(cmd.Context(), cfg, g.logger()) })
		},
	}
}

// runService returns the runFunc of the named service, and adds the name to the service's logs and errors.
func runService(name string) runFunc {
	return func(ctx context.Context, cfg *config.Config, log *slog.Logger) error {
		if err := services[name].run(ctx, cfg, log.With("service", name)); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	}
}

// runAll runs the four services. The ingest stops first, so that the other services can still deliver its last
// records.
func runAll(ctx context.Context, cfg *config.Config, log *slog.Logger) error {
	tasks, ctx := errgroup.WithContext(rpc.WithInProcessStreams(ctx))
	afterIngest, stopOthers := context.WithCancel(context.WithoutCancel(ctx))
	defer stopOthers()
	for _, name := range []string{config.OffsetKeeper, config.Publisher, config.Router} {
		tasks.Go(func() error { return runService(name)(afterIngest, cfg, log) })
	}
	tasks.Go(func() error {
		defer stopOthers()
		return runService(config.Ingest)(ctx, cfg, log)
	})
	return tasks.Wait()
}
