package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/shunt-cdc/shunt/services/internal/cli/output"
	"github.com/shunt-cdc/shunt/services/internal/cli/overview"
)

const (
	// rateWindow is the time over which status measures rates.
	rateWindow = 400 * time.Millisecond
	// maxTableRows is how many rows of a table status shows without --all.
	maxTableRows = 20
)

func statusCommand(g *globalFlags) *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show lag, rates, dead letters and halts, over all replicas",
		Long: "Show lag, rates, dead letters and halts, over all replicas.\n\n" +
			"It exits with 1 if the pipeline is stopped, halted or troubled.",
		Args: cobra.NoArgs,
		RunE: g.withKeeper(func(cmd *cobra.Command, _ []string, k *keeperClient) error {
			if err := k.cfg.RequireSources(); err != nil {
				return err
			}
			s := k.overview.SnapshotOver(cmd.Context(), rateWindow)
			err := g.print(cmd, s, func(page *output.Page) { statusPage{page, s, all}.write() })
			if err == nil && !s.Healthy() {
				err = fmt.Errorf("pipeline %s is %s", s.Pipeline, s.State)
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&all, "all", false, fmt.Sprintf("show every row, not only the %d that matter most in each table", maxTableRows))
	return cmd
}

// statusPage writes a snapshot as the text of `shunt status`.
type statusPage struct {
	*output.Page
	*overview.Snapshot
	all bool
}

// write writes the whole page. Problems and halts come last, because a terminal shows the last lines.
func (s statusPage) write() {
	s.Linef("Pipeline %s is %s: %s behind, in %s.", s.Pipeline, s.State, plural(uint64(s.LagRecords), "record"), plural(len(s.Partitions), "partition"))
	if s.PausedSince != nil {
		s.Linef("Paused since %s. To go on, run: shunt resume", formatTime(*s.PausedSince))
	}
	s.writePartitions()
	s.writeRoutes()
	s.writeCounters(output.Row{"NO ROUTE TAKES", "FROM"}, s.Unrouted, func(c overview.Counter) output.Row { return output.Row{c.Table, c.Topic} })
	s.writeCounters(output.Row{"DEAD LETTERS", "ROUTE"}, s.DeadLetters, func(c overview.Counter) output.Row { return output.Row{c.Reason, c.Route} })
	s.Gap()
	if s.HasDeadLetters {
		s.Linef("The dead letter topic is not empty. To see it, run: shunt dead list")
	}
	for _, r := range s.Replicas {
		if r.Error != "" {
			s.Linef("No answer from the %s at %s: %s", r.Service, r.Address, r.Error)
		}
	}
	for _, p := range s.Problems {
		s.Linef("Problem in the %s at %s: %s", p.Service, p.Address, p.Detail)
	}
	if s.Halt != nil {
		s.Linef("The pipeline is halted: %s", s.Halt.Detail)
	}
	for _, p := range s.Partitions {
		if r := p.MayRepeat; r != nil {
			s.Linef("%s/%d: Kafka lost the group's offset after a crash, so the facts of offsets %d to %d may have been published twice.", p.Topic, p.Partition, r.From, r.Until-1)
		}
		if p.Halt != nil {
			s.Linef("%s/%d is halted: %s", p.Topic, p.Partition, p.Halt.Detail)
			s.Linef("  To go on, run: %s", p.Halt.FixCommand)
		}
	}
}

// writeLimitedTable writes a table. Without --all, it writes only the first maxTableRows rows and counts the
// rest.
func (s statusPage) writeLimitedTable(header output.Row, rows []output.Row) {
	if s.all || len(rows) <= maxTableRows {
		s.Table(header, rows)
		return
	}
	s.Table(header, rows[:maxTableRows])
	s.Linef("and %d more, which --all shows", len(rows)-maxTableRows)
}

func (s statusPage) writePartitions() {
	partitions := slices.Clone(s.Partitions)
	if !s.all && len(partitions) > maxTableRows {
		slices.SortStableFunc(partitions, func(a, b overview.Partition) int { return slices.Compare(urgency(b), urgency(a)) })
	}
	var rows []output.Row
	for _, p := range partitions {
		age := ""
		if p.LagSeconds != nil {
			age = fmt.Sprintf("%.1f", *p.LagSeconds)
		}
		rows = append(rows, output.Row{fmt.Sprintf("%s/%d", p.Topic, p.Partition), p.Offset, p.EndOffset, p.LagRecords, age, p.Owner, partitionState(p)})
	}
	s.writeLimitedTable(output.Row{"PARTITION", "OFFSET", "END", "LAG", "SECONDS", "OWNER", "STATE"}, rows)
}

// urgency returns the sort key that decides which partitions a limited table shows. Partitions that are halted
// or not open have the highest keys, and then those with the most lag.
func urgency(p overview.Partition) []int64 {
	stuck := int64(0)
	if p.Halt != nil || !p.Open {
		stuck = 1
	}
	return []int64{stuck, *cmp.Or(p.LagRecords, new(int64))}
}

func partitionState(p overview.Partition) string {
	switch {
	case p.Halt != nil:
		return "halted"
	case p.Owner == "":
		return "no owner"
	case !p.Open:
		return "opening"
	case p.Drained:
		return "paused"
	case p.RebuildUntil != nil:
		return fmt.Sprintf("rebuilding Redis, up to %d", *p.RebuildUntil)
	}
	return "reading"
}

func (s statusPage) writeRoutes() {
	var rows []output.Row
	for _, route := range s.Routes {
		var total overview.Counter
		destinations := 0
		for _, c := range s.Outputs {
			if c.Route == route {
				total.Count, total.PerSecond, destinations = total.Count+c.Count, total.PerSecond+c.PerSecond, destinations+1
			}
		}
		rows = append(rows, append(output.Row{route, destinations}, counterCells(total)...))
	}
	s.Table(output.Row{"ROUTE", "DESTINATIONS", "OUTPUTS", "PER SECOND"}, rows)
}

// writeCounters writes a table of counters, with the highest count first. labels returns the first cells of a
// counter's row.
func (s statusPage) writeCounters(header output.Row, counters []overview.Counter, labels func(overview.Counter) output.Row) {
	var rows []output.Row
	for _, c := range slices.SortedStableFunc(slices.Values(counters), func(a, b overview.Counter) int { return cmp.Compare(b.Count, a.Count) }) {
		rows = append(rows, append(labels(c), counterCells(c)...))
	}
	s.writeLimitedTable(append(header, "RECORDS", "PER SECOND"), rows)
}

func counterCells(c overview.Counter) output.Row {
	return output.Row{c.Count, fmt.Sprintf("%.0f", c.PerSecond)}
}
