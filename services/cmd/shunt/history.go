package main

import (
	"strings"

	"github.com/spf13/cobra"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/cli/output"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

func historyCommand(g *globalFlags) *cobra.Command {
	var filter partitionFilter
	var limit uint
	var skipCommits bool
	cmd := &cobra.Command{
		Use: "history", Short: "Show the latest commits, seeks, edits, rebuilds and pauses, newest first", Args: cobra.NoArgs, PreRunE: filter.validate,
		RunE: g.withKeeper(func(cmd *cobra.Command, _ []string, k *keeperClient) error {
			req := &keeperv1.ListHistoryRequest{Group: k.groupOrDefault(filter.group), Topics: filter.topics, Partition: filter.partitionNumber(cmd), SkipCommits: skipCommits}
			all := &keeperv1.ListHistoryResponse{}
			for more := true; more; more = req.PageToken != "" && (limit == 0 || uint(len(all.Events)) < limit) {
				page, err := k.ListHistory(cmd.Context(), req)
				if err != nil {
					return err
				}
				all.Events, req.PageToken = append(all.Events, page.Events...), page.NextPageToken
			}
			if limit > 0 {
				all.Events = all.Events[:min(limit, uint(len(all.Events)))]
			}
			return g.print(cmd, all, func(page *output.Page) { writeHistory(page, all.Events) })
		}),
	}
	filter.addFlags(cmd)
	cmd.Flags().UintVarP(&limit, "limit", "n", 20, "show at most `N` events, or with 0 all that are kept")
	cmd.Flags().BoolVar(&skipCommits, "skip-commits", false, "leave out the commits")
	return cmd
}

func writeHistory(page *output.Page, events []*keeperv1.Event) {
	if len(events) == 0 {
		page.Linef("The history is empty.")
	}
	var rows []output.Row
	for _, event := range events {
		for _, m := range event.Moves {
			row := output.Row{formatTime(event.Time.AsTime()), strings.ToLower(strings.TrimPrefix(m.Kind.String(), "MOVE_KIND_")), "", "", "", ""}
			if m.Topic != "" {
				row = append(row[:2], mark.PartitionOf(m), m.From, m.To, formatSinks(m.Sinks...))
			}
			rows = append(rows, row)
		}
	}
	page.Table(output.Row{"TIME", "EVENT", "PARTITION", "FROM", "TO", "SINKS"}, rows)
}
