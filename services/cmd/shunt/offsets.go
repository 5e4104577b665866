package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/cli/output"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

func offsetsCommand(g *globalFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "offsets",
		Short: "Show, move, export and import offsets",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(showOffsetsCommand(g), historyCommand(g), seekCommand(g), exportCommand(g), importCommand(g))
	return cmd
}

func showOffsetsCommand(g *globalFlags) *cobra.Command {
	var filter partitionFilter
	cmd := &cobra.Command{
		Use: "show", Short: "Show the stored offsets of each partition and sink", Args: cobra.NoArgs, PreRunE: filter.validate,
		RunE: g.withKeeper(func(cmd *cobra.Command, _ []string, k *keeperClient) error {
			resp, err := filter.getOffsets(cmd, k)
			if err != nil {
				return err
			}
			return g.print(cmd, resp, func(page *output.Page) { writeOffsets(page, k.groupOrDefault(filter.group), resp) })
		}),
	}
	filter.addFlags(cmd)
	return cmd
}

func writeOffsets(page *output.Page, group string, resp *keeperv1.GetResponse) {
	if resp.PausedSince != nil {
		page.Linef("Paused since %s.", formatTime(resp.PausedSince.AsTime()))
	}
	if len(resp.Partitions) == 0 {
		page.Linef("No offsets are stored for group %s.", group)
	}
	var rows []output.Row
	for _, p := range resp.Partitions {
		var sinks []string
		for _, name := range slices.Sorted(maps.Keys(p.Sinks)) {
			sinks = append(sinks, fmt.Sprintf("%s=%d", name, p.Sinks[name].Offset))
		}
		note := ""
		if p.Edited && p.Offset == nil {
			note = "the hash holds no offset"
		} else if p.Edited {
			note = "written by someone else; all sinks will start there"
		}
		rows = append(rows, output.Row{mark.PartitionOf(p), p.Offset, strings.Join(sinks, " "), note})
	}
	page.Table(output.Row{"PARTITION", "OFFSET", "SINKS", "NOTE"}, rows)
}
