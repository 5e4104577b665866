package main

import (
	"github.com/spf13/cobra"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/cli/output"
)

func takeOverCommand(g *globalFlags) *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "take-over",
		Short: "Give the pipeline's consumer group to this deployment",
		Long: "Give the pipeline's consumer group to this deployment, as after a move to a new, empty Redis.\n\n" +
			"The deployment that had the group must be stopped, and halts if it starts again.",
		Args: cobra.NoArgs,
		RunE: g.withKeeper(func(cmd *cobra.Command, _ []string, k *keeperClient) error {
			if err := k.cfg.RequireSources(); err != nil {
				return err
			}
			group := k.cfg.Kafka.Group
			resp, err := k.TakeOver(cmd.Context(), &keeperv1.TakeOverRequest{DryRun: !yes})
			explain := func(page *output.Page) {
				page.Linef("The other deployment of group %s has %s.", group, resp.Previous)
				page.Linef("This deployment goes on from the group's offsets in Kafka, so it does not publish the facts that the other has published.")
				page.Linef("If those facts went to other topics, publish them here too with: shunt offsets seek --sinks kafka --to TIME")
			}
			if err == nil && !yes && resp.Previous != "" {
				if err = confirm(cmd, explain); err == nil {
					resp, err = k.TakeOver(cmd.Context(), &keeperv1.TakeOverRequest{})
				}
			}
			if err != nil {
				return err
			}
			return g.print(cmd, resp, func(page *output.Page) {
				if resp.Previous == "" {
					page.Linef("Group %s belongs to no other deployment.", group)
					return
				}
				if yes {
					explain(page)
				}
				page.Linef("Group %s now belongs to this deployment.", group)
			})
		}),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "don't ask")
	return cmd
}
