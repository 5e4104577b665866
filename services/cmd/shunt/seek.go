package main

import (
	"crypto/rand"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/cli/output"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/sinks"
)

// seekOptions holds the flags that seek and import share.
type seekOptions struct{ dryRun, yes, wait bool }

func (o *seekOptions) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "only show what would be repeated or skipped")
	cmd.Flags().BoolVarP(&o.yes, "yes", "y", false, "don't ask")
	cmd.Flags().BoolVar(&o.wait, "wait", false, "wait until the sinks have reached what is now the end")
}

func seekCommand(g *globalFlags) *cobra.Command {
	var filter partitionFilter
	var o seekOptions
	req := &keeperv1.SeekRequest{}
	cmd := &cobra.Command{
		Use:   "seek --to earliest|latest|current|OFFSET|TIME|-1h",
		Short: "Move sinks to other offsets, to repeat or skip records",
		Long: "Move sinks to other offsets. It first shows how many records that repeats or skips, and asks.\n" +
			"The pipeline may be running, halted or stopped.",
		Example: "  shunt offsets seek --to -1h --dry-run\n" +
			"  shunt offsets seek --to earliest --sinks redis --wait   # rebuild the dimensions, republish no fact",
		Args: cobra.NoArgs, PreRunE: filter.validate,
		RunE: g.withKeeper(func(cmd *cobra.Command, _ []string, k *keeperClient) error {
			if req.To == "" {
				return usageErrorf("--to is empty")
			}
			req.Group, req.Topics, req.Partition = k.groupOrDefault(filter.group), filter.topics, filter.partitionNumber(cmd)
			return o.run(cmd, g, k, req)
		}),
	}
	cmd.Flags().StringVar(&req.To, "to", "", "the `TARGET`: earliest, latest, an offset, an RFC 3339 time, a time ago, or current to undo an edit of the hash")
	cmd.Flags().StringSliceVar(&req.Sinks, "sinks", nil, "only these `SINKS`: "+strings.Join(sinks.Names(), ", "))
	cobra.CheckErr(cmd.MarkFlagRequired("to"))
	filter.addFlags(cmd)
	o.addFlags(cmd)
	return cmd
}

// run performs a seek. Without --yes, it first shows the result of a dry run and asks for confirmation. With
// --dry-run, it only shows that result.
func (o *seekOptions) run(cmd *cobra.Command, g *globalFlags, k *keeperClient, req *keeperv1.SeekRequest) error {
	if o.dryRun || !o.yes {
		req.DryRun = true
		plan, err := k.Seek(cmd.Context(), req)
		if err != nil {
			return err
		}
		text := func(page *output.Page) { writeSeeks(page, plan.Seeks, "would") }
		if o.dryRun {
			return g.print(cmd, plan, text)
		}
		if err := confirm(cmd, text); err != nil {
			return err
		}
		// The dry run has turned a relative target, such as -1h, into a fixed time. The seek goes to that
		// time, however long the person took to confirm.
		req.To = plan.To
	}
	req.DryRun, req.RequestId = false, rand.Text()
	done, err := k.Seek(cmd.Context(), req)
	if err != nil {
		return err
	}
	err = g.print(cmd, done, func(page *output.Page) {
		if o.yes {
			writeSeeks(page, done.Seeks, "will")
		}
		page.Linef("Moved %s.", plural(len(done.Partitions), "partition"))
	})
	if err != nil || !o.wait {
		return err
	}
	return k.waitCaughtUp(cmd, req.Group, done.Partitions)
}

// writeSeeks writes how many records each sink repeats and skips. tense is "would" or "will".
func writeSeeks(page *output.Page, seeks []*keeperv1.SinkSeek, tense string) {
	var rows []output.Row
	repeated, skipped := map[string]uint64{}, map[string]uint64{}
	for _, s := range seeks {
		sink := formatSinks(s.Sink)
		rows = append(rows, output.Row{mark.PartitionOf(s), sink, s.From, s.To, s.Repeated, s.Skipped})
		repeated[sink] += uint64(s.Repeated)
		skipped[sink] += uint64(s.Skipped)
	}
	page.Table(output.Row{"PARTITION", "SINK", "FROM", "TO", "REPEATS", "SKIPS"}, rows)
	page.Gap()
	for _, sink := range slices.Sorted(maps.Keys(repeated)) {
		page.Linef("%s %s repeat %s and skip %d.", sink, tense, plural(repeated[sink], "record"), skipped[sink])
	}
}
