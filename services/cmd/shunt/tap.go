package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/output"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

type tapOptions struct {
	route  string
	limit  uint
	format *output.Format
}

func tapCommand(g *globals) *cobra.Command {
	var o tapOptions
	cmd := &cobra.Command{
		Use:   "tap --route NAME",
		Short: "Follow a route's outputs live, after masking",
		Long:  "Follow a route's outputs live, after masking, from all router replicas.\nA reader that falls behind loses outputs and is told so. It never slows the pipeline.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := g.load()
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

func (o *tapOptions) run(cmd *cobra.Command, cfg *config.Config) error {
	ctx, stop := context.WithCancel(cmd.Context())
	defer stop()
	replicas, err := rpc.Replicas(ctx, cfg, config.Router)
	if err != nil {
		return err
	}
	responses, ended := make(chan *routerv1.TapResponse), make(chan error, len(replicas))
	for _, replica := range replicas {
		go func() { ended <- callError(cfg, config.Router, o.follow(ctx, cfg, replica, responses)) }()
	}
	for shown, open := uint(0), len(replicas); o.limit == 0 || shown < o.limit; {
		select {
		case err := <-ended:
			if ctx.Err() != nil {
				return nil //nolint:nilerr // An interrupt is how a tap ends.
			}
			if open--; open == 0 {
				return err
			}
			cmd.PrintErrln("going on without one router:", err)
		case response := <-responses:
			if err := o.show(cmd, response); err != nil {
				return err
			}
			if response.Output != nil {
				shown++
			}
		}
	}
	return nil
}

func (o *tapOptions) follow(ctx context.Context, cfg *config.Config, replica rpc.Replica, responses chan<- *routerv1.TapResponse) error {
	conn, err := replica.Dial(cfg)
	if err != nil {
		return err
	}
	defer conn.Close()
	stream, err := routerv1.NewRouterClient(conn).Tap(ctx, &routerv1.TapRequest{Route: o.route})
	if err != nil {
		return err
	}
	for {
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		select {
		case responses <- response:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (o *tapOptions) show(cmd *cobra.Command, r *routerv1.TapResponse) (err error) {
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
