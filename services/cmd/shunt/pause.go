package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/cli/output"
	"github.com/shunt-cdc/shunt/services/internal/cli/overview"
)

func pauseCommand(g *globalFlags) *cobra.Command {
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "pause",
		Short: "Stop reading until resume, even across restarts",
		Long: "Stop reading until resume, even across restarts.\n\n" +
			"It succeeds once every partition has drained. The offsets hash is then exact.",
		Args: cobra.NoArgs,
		RunE: g.withKeeper(func(cmd *cobra.Command, _ []string, k *keeperClient) error {
			if err := k.cfg.RequireSources(); err != nil {
				return err
			}
			resp, err := k.Pause(cmd.Context(), &keeperv1.PauseRequest{Group: k.groupOrDefault("")})
			if err != nil {
				return err
			}
			if timeout == 0 {
				return g.print(cmd, resp, func(page *output.Page) { page.Linef("The pause is stored. To see it take hold, run: shunt status") })
			}
			if err := k.waitDrained(cmd.Context(), timeout); err != nil {
				return fmt.Errorf("the pause is stored, but the offsets hash may not be exact: %w", err)
			}
			return g.print(cmd, resp, func(page *output.Page) {
				page.Linef("Pipeline %s is paused and drained, so its offsets hash is exact. To go on, run: shunt resume", k.cfg.Name())
			})
		}),
	}
	cmd.Flags().DurationVar(&timeout, "timeout", time.Minute, "how long to wait for the flow to drain; 0 only stores the pause")
	return cmd
}

// waitDrained waits until every partition has drained for the current pause. It fails after the timeout, if no
// ingest responds, or if the flow has drained but is halted.
func (k *keeperClient) waitDrained(ctx context.Context, timeout time.Duration) error {
	waitCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for {
		s := k.overview.Snapshot(ctx)
		undrained := slices.DeleteFunc(slices.Clone(s.Partitions), func(p overview.Partition) bool { return p.Drained })
		switch {
		case len(undrained) == 0 && s.State == overview.Halted:
			return errors.New("the flow has drained, but a partition is halted; see: shunt status")
		case len(undrained) == 0 && len(s.Partitions) > 0:
			return nil
		case s.State == overview.Stopped:
			return errors.New("no ingest answers, to confirm that it has drained")
		case !waitForNextPoll(waitCtx):
			return fmt.Errorf("%d of %s have not drained; see: shunt status", len(undrained), plural(len(s.Partitions), "partition"))
		}
	}
}

func resumeCommand(g *globalFlags) *cobra.Command {
	return &cobra.Command{
		Use: "resume", Short: "Go on after a pause", Args: cobra.NoArgs,
		RunE: g.withKeeper(func(cmd *cobra.Command, _ []string, k *keeperClient) error {
			resp, err := k.Resume(cmd.Context(), &keeperv1.ResumeRequest{Group: k.groupOrDefault("")})
			if err != nil {
				return err
			}
			return g.print(cmd, resp, func(page *output.Page) {
				if resp.WasPaused {
					page.Linef("Pipeline %s is no longer paused.", k.cfg.Name())
				} else {
					page.Linef("Pipeline %s was not paused.", k.cfg.Name())
				}
			})
		}),
	}
}
