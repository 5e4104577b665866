package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/cli/output"
	"github.com/shunt-cdc/shunt/services/internal/cli/overview"
	"github.com/shunt-cdc/shunt/services/internal/config"
)

type tapOptions struct {
	route  string
	limit  uint
	format *output.Format
}

func tapCommand(g *globalFlags) *cobra.Command {
	var o tapOptions
	cmd := &cobra.Command{
		Use:   "tap --route NAME",
		Short: "Follow a route's outputs live, after masking",
		Long:  "Follow a route's outputs live, after masking, from all router replicas.\nA reader that falls behind loses outputs and is told so. It never slows the pipeline.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := g.loadConfig()
			if err != nil {
				return err
			}
			return o.run(cmd, cfg)
		},
	}
	cmd.Flags().StringVar(&o.route, "route", "", "the route's `NAME`")
	cmd.Flags().UintVarP(&o.limit, "limit", "n", 0, "stop after `N` outputs")
	cobra.CheckErr(cmd.MarkFlagRequired("route"))
	o.format = &g.output
	return cmd
}

// run prints the route's outputs until the limit is reached, the user interrupts, or the streams of all
// routers have ended.
func (o *tapOptions) run(cmd *cobra.Command, cfg *config.Config) error {
	ctx, stop := context.WithCancel(cmd.Context())
	defer stop()
	tap, err := overview.OpenTap(ctx, cfg, o.route)
	if err != nil {
		return err
	}
	for shown, open := uint(0), tap.Routers; o.limit == 0 || shown < o.limit; {
		select {
		case err := <-tap.Ended:
			if ctx.Err() != nil {
				return nil // An interrupt is the normal way to end a tap.
			}
			err = readableError(cfg, config.Router, err)
			if open--; open == 0 {
				return err
			}
			cmd.PrintErrln("going on without one router:", err)
		case response := <-tap.Responses:
			if err := o.printResponse(cmd, response); err != nil {
				return err
			}
			if response.Output != nil {
				shown++
			}
		}
	}
	return nil
}

// printResponse prints an output to stdout. A response without an output either counts lost outputs or
// confirms that the tap is open, and goes to stderr.
func (o *tapOptions) printResponse(cmd *cobra.Command, r *routerv1.TapResponse) (err error) {
	switch {
	case r.Lost > 0:
		cmd.PrintErrf("skipped %s to keep up\n", plural(r.Lost, "output"))
	case r.Output == nil:
		cmd.PrintErrf("tapping route %s\n", o.route)
	case o.format.JSON:
		err = output.JSON(cmd.OutOrStdout(), r)
	default:
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s/%d/%d  %s\n", r.SourceTopic, r.Position.Partition, r.Position.Offset, describeOutput(r.Output))
	}
	return err
}
