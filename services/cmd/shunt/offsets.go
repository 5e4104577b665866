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

// selection holds the flags that choose some of a group's partitions.
type selection struct {
	group     string
	topics    []string
	partition int32
}

func (s *selection) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&s.group, "group", "", "the consumer `GROUP` (default: the pipeline's)")
	cmd.Flags().StringSliceVar(&s.topics, "topic", nil, "only these source `TOPICS`")
	cmd.Flags().Int32Var(&s.partition, "partition", 0, "only the partition with this `NUMBER`")
}

// check refuses a flag that is there but empty, as an unset shell variable leaves it: it must not mean "all".
func (s *selection) check(cmd *cobra.Command, _ []string) error {
	for _, name := range []string{"group", "topic", "sinks"} {
		if flag := cmd.Flags().Lookup(name); flag != nil && flag.Changed && strings.Trim(flag.Value.String(), "[]") == "" {
			return usageErrorf("--%s is empty", name)
		}
	}
	if s.partition < 0 {
		return usageErrorf("--partition: expected 0 or more")
	}
	return nil
}

// number returns nil for all partitions.
func (s *selection) number(cmd *cobra.Command) *int32 {
	if cmd.Flags().Changed("partition") {
		return &s.partition
	}
	return nil
}

func (s *selection) get(cmd *cobra.Command, k *keeperClient) (*keeperv1.GetResponse, error) {
	resp, err := k.Get(cmd.Context(), &keeperv1.GetRequest{Group: k.group(s.group), Topics: s.topics})
	if err == nil && s.number(cmd) != nil {
		resp.Partitions = slices.DeleteFunc(resp.Partitions, func(p *keeperv1.PartitionOffsets) bool { return p.Partition != s.partition })
	}
	return resp, err
}

func offsetsCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "offsets",
		Short: "Show, move, export and import offsets",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(showOffsetsCommand(g), historyCommand(g), seekCommand(g), exportCommand(g), importCommand(g))
	return cmd
}

func showOffsetsCommand(g *globals) *cobra.Command {
	var s selection
	cmd := &cobra.Command{
		Use: "show", Short: "Show the stored offsets of each partition and sink", Args: cobra.NoArgs, PreRunE: s.check,
		RunE: g.withKeeper(func(cmd *cobra.Command, _ []string, k *keeperClient) error {
			resp, err := s.get(cmd, k)
			if err != nil {
				return err
			}
			return g.print(cmd, resp, func(page *output.Page) { writeOffsets(page, k.group(s.group), resp) })
		}),
	}
	s.addFlags(cmd)
	return cmd
}

func writeOffsets(page *output.Page, group string, resp *keeperv1.GetResponse) {
	if resp.PausedSince != nil {
		page.Linef("Paused since %s.", clock(resp.PausedSince.AsTime()))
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

func historyCommand(g *globals) *cobra.Command {
	var s selection
	var limit uint
	var skipCommits bool
	cmd := &cobra.Command{
		Use: "history", Short: "Show the latest commits, seeks, edits, rebuilds and pauses, newest first", Args: cobra.NoArgs, PreRunE: s.check,
		RunE: g.withKeeper(func(cmd *cobra.Command, _ []string, k *keeperClient) error {
			req := &keeperv1.ListHistoryRequest{Group: k.group(s.group), Topics: s.topics, Partition: s.number(cmd), SkipCommits: skipCommits}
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
	s.addFlags(cmd)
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
			row := output.Row{clock(event.Time.AsTime()), strings.ToLower(strings.TrimPrefix(m.Kind.String(), "MOVE_KIND_")), "", "", "", ""}
			if m.Topic != "" {
				row = append(row[:2], mark.PartitionOf(m), m.From, m.To, sinkNames(m.Sinks...))
			}
			rows = append(rows, row)
		}
	}
	page.Table(output.Row{"TIME", "EVENT", "PARTITION", "FROM", "TO", "SINKS"}, rows)
}

func sinkNames(sinks ...string) string {
	if len(sinks) == 0 || sinks[0] == "*" {
		return "all"
	}
	return strings.Join(sinks, ",")
}
