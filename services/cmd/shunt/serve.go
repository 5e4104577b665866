package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/shunt-cdc/shunt/services/ingest"
	"github.com/shunt-cdc/shunt/services/internal/config"
	keeper "github.com/shunt-cdc/shunt/services/offset-keeper"
	"github.com/shunt-cdc/shunt/services/publisher"
	"github.com/shunt-cdc/shunt/services/router"
)

// gcPercent is a command's GOGC. Most of a service's heap is buffers, which are cheap to collect, so it collects
// more often than Go's default. An ingest's heap is so small that it would then collect at every other fetch.
func gcPercent(command string) int {
	if command == config.Ingest {
		return 150
	}
	return 60
}

// runner runs until ctx ends, drains, and returns.
type runner func(ctx context.Context, cfg *config.Config, log *slog.Logger) error

var services = map[string]struct {
	summary string
	run     runner
}{
	config.Ingest:       {"Run an ingest, which reads the source topics", ingest.Run},
	config.Router:       {"Run a router, which applies the routes", router.Run},
	config.OffsetKeeper: {"Run an offset-keeper, which keeps offsets in Redis", keeper.Run},
	config.Publisher:    {"Run a publisher, which writes the outputs", publisher.Run},
}

func serviceCommands(g *globals) []*cobra.Command {
	commands := []*cobra.Command{serviceCommand(g, "run", "Run all four services in one process", runAll)}
	for _, name := range config.ServiceNames {
		commands = append(commands, serviceCommand(g, name, services[name].summary, named(name)))
	}
	return commands
}

func serviceCommand(g *globals, name, summary string, run runner) *cobra.Command {
	return &cobra.Command{
		Use:   name,
		Short: summary,
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := g.load()
			if err != nil {
				return err
			}
			// Every service refuses a wrong route, so that a mistake shows whichever starts first.
			if len(cfg.Routes) > 0 || name != config.OffsetKeeper {
				if err := router.Check(cfg); err != nil {
					return err
				}
			}
			if os.Getenv("GOGC") == "" {
				debug.SetGCPercent(gcPercent(name))
			}
			return profiled(func() error { return run(cmd.Context(), cfg, g.logger()) })
		},
	}
}

// named returns a service's runner, with its name in logs and errors.
func named(name string) runner {
	return func(ctx context.Context, cfg *config.Config, log *slog.Logger) error {
		if err := services[name].run(ctx, cfg, log.With("service", name)); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	}
}

// runAll runs the four services. The ingest stops first, so that the others can see its last batches through.
func runAll(ctx context.Context, cfg *config.Config, log *slog.Logger) error {
	tasks, ctx := errgroup.WithContext(ctx)
	afterIngest, stopOthers := context.WithCancel(context.WithoutCancel(ctx))
	defer stopOthers()
	for _, name := range []string{config.OffsetKeeper, config.Publisher, config.Router} {
		tasks.Go(func() error { return named(name)(afterIngest, cfg, log) })
	}
	tasks.Go(func() error {
		defer stopOthers()
		return named(config.Ingest)(ctx, cfg, log)
	})
	return tasks.Wait()
}
