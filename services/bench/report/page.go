package report

import (
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shunt-cdc/shunt/services/bench/workload"
)

// Titles are the systems' names on the page.
var Titles = map[string]string{Shunt: "Shunt", Copy: "Bare copy", Streams: "Kafka Streams", Flink: "Flink", Spark: "Spark Streaming"}

const (
	blockStart = "<!-- results: written by make bench-peers -->\n"
	blockEnd   = "<!-- end of results -->"
	chartFile  = "performance.svg"
)

// WritePage replaces the block of results in a Markdown file, and the chart beside it.
func (all Results) WritePage(path string) error {
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(page), blockStart)
	_, after, found := strings.Cut(rest, blockEnd)
	if !found {
		return fmt.Errorf("%s has no block from %q to %q", path, blockStart, blockEnd)
	}
	if err := os.WriteFile(filepath.Join(filepath.Dir(path), chartFile), []byte(all.chart()), 0o644); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(before+blockStart+all.resultsBlock()+blockEnd+after), 0o644)
}

// metric selects one figure of one part of the benchmark, for all systems.
type metric struct {
	all          Results
	part, figure string
}

func (m metric) median(system string) float64 {
	return m.all.Sample(m.part, system, m.figure).Median()
}

// ratioToBest returns Shunt's median divided by the best median of the other systems. The ratio
// is NaN if any system has no result, so that a missing peer cannot make a target count as met.
func (m metric) ratioToBest(others ...string) float64 {
	var medians []float64
	for _, name := range others {
		medians = append(medians, m.median(name))
	}
	if m.figure == Rate {
		return m.median(Shunt) / slices.Max(medians)
	}
	return m.median(Shunt) / slices.Min(medians)
}

// cells returns a table row: the label, each system's median and range, and then more.
func (m metric) cells(label string, more ...string) []string {
	cells, unit := []string{label}, 1.0
	if m.figure == Rate {
		unit = 1000
	}
	for _, name := range Systems {
		s := m.all.Sample(m.part, name, m.figure)
		cell := formatNumber(s.Median() / unit)
		if len(s) > 1 && slices.Min(s) != slices.Max(s) {
			cell += fmt.Sprintf(" (%s–%s)", formatNumber(slices.Min(s)/unit), formatNumber(slices.Max(s)/unit))
		}
		cells = append(cells, cell)
	}
	return append(cells, more...)
}

func targetStatus(value float64, met bool) string {
	switch {
	case math.IsNaN(value):
		return "not measured"
	case met:
		return "met"
	}
	return "**missed**"
}

func formatRatio(ratio float64) string {
	if math.IsNaN(ratio) {
		return ""
	}
	return formatNumber(ratio) + "×"
}

func ratioAndStatus(ratio float64, met bool) string {
	return strings.TrimSpace(formatRatio(ratio) + " " + targetStatus(ratio, met))
}

func atLeast(ratio, limit float64) string { return ratioAndStatus(ratio, ratio >= limit) }
func atMost(ratio, limit float64) string  { return ratioAndStatus(ratio, ratio <= limit) }

func writeTable(out *strings.Builder, head []string, rows ...[]string) {
	for _, row := range append([][]string{head, slices.Repeat([]string{"---"}, len(head))}, rows...) {
		fmt.Fprintf(out, "| %s |\n", strings.Join(row, " | "))
	}
	out.WriteString("\n")
}

func heading(first string, more ...string) []string {
	head := []string{first}
	for _, name := range Systems {
		head = append(head, Titles[name])
	}
	return append(head, more...)
}

func (all Results) resultsBlock() string {
	out := &strings.Builder{}
	fmt.Fprintf(out, "\n![Records per second of each contestant, by workload](%s)\n\n", chartFile)
	out.WriteString("Each figure is the median of its runs, with the least and the most in brackets.\n\n### Targets, on the base workload\n\n")
	writeTable(out, heading("Figure", "Shunt's target", "Result"), all.targetRows()...)

	byWorkload := func(title, figure string, compare func(metric) []string, more ...string) {
		var rows [][]string
		for _, w := range workload.All {
			m := metric{all, w.Name, figure}
			rows = append(rows, m.cells(w.Title, compare(m)...))
		}
		fmt.Fprintf(out, "### %s\n\n", title)
		writeTable(out, heading("Workload", more...), rows...)
	}
	byWorkload("Thousand records per second", Rate, func(m metric) []string { return []string{atLeast(m.ratioToBest(Peers...), 2)} },
		"At least 2× the fastest peer")
	byWorkload("Own CPU per record, µs", CPU, func(m metric) []string {
		return []string{atMost(m.ratioToBest(Peers...), 0.5), atMost(m.ratioToBest(Copy), 2)}
	}, "At most 0.5× the best peer", "At most 2× the copy")
	byWorkload("Kafka's and Redis's CPU per record, µs", ServerCPU, func(m metric) []string { return []string{formatRatio(m.ratioToBest(Peers...))} },
		"Shunt to the best peer")

	out.WriteString("### What ran\n\n")
	writeTable(out, []string{"Workload", "Partitions", "Records in a run", "Bytes in a record", "Runs"}, all.sizeRows()...)
	writeTable(out, []string{"Part", "Version"}, all.noteRows()...)
	return out.String()
}

func (all Results) targetRows() [][]string {
	base := workload.Base.Name
	rate, cpu := metric{all, base, Rate}, metric{all, base, CPU}
	usual, equal := metric{all, UsualLatency, P99}, metric{all, EqualLatency, P99}
	restart, idle, transactions := metric{all, Restart, FirstOutput}, metric{all, Idle, IdleCPU}, metric{all, Idle, Transactions}
	memory := func(label, part string) []string {
		m := metric{all, part, Memory}
		return m.cells(label, "At most 256; at most 0.25× the leanest peer",
			targetStatus(m.median(Shunt), m.median(Shunt) <= 256)+"; "+atMost(m.ratioToBest(Peers...), 0.25))
	}
	sustained, once := metric{all, LargeBacklog, Rate}, metric{all, LargeBacklog, MemoryOnce}
	return [][]string{
		rate.cells("Thousand records/s", "At least 2× the fastest peer", atLeast(rate.ratioToBest(Peers...), 2)),
		sustained.cells("The same, ten times the backlog", "", formatRatio(sustained.ratioToBest(Peers...))),
		cpu.cells("CPU per record, µs", "At most 0.5× the best peer; at most 2× the copy",
			atMost(cpu.ratioToBest(Peers...), 0.5)+"; "+atMost(cpu.ratioToBest(Copy), 2)),
		memory("Peak memory, MiB", Backlog),
		memory("The same, ten times the backlog", LargeBacklog),
		once.cells("The same, with shared pages counted once", "", formatRatio(once.ratioToBest(Peers...))),
		usual.cells("p99 latency at usual settings, ms", "At most 0.5× the best exactly-once peer", atMost(usual.ratioToBest(Streams, Flink), 0.5)),
		equal.cells("The same, all committing every 100 ms", "", formatRatio(equal.ratioToBest(Streams, Flink))),
		restart.cells("First output after SIGKILL and restart, s", "Under 2", targetStatus(restart.median(Shunt), restart.median(Shunt) < 2)),
		idle.cells("Idle CPU, % of a core", "Under 1", targetStatus(idle.median(Shunt), idle.median(Shunt) < 1)),
		transactions.cells("Idle transactions a minute", "None", targetStatus(transactions.median(Shunt),
			!slices.ContainsFunc(all.Sample(Idle, Shunt, Transactions), func(n float64) bool { return n > 0 }))),
	}
}

func (all Results) sizeRows() (rows [][]string) {
	for _, w := range workload.All {
		records := all.Sample(w.Name, Shunt, Records)
		rows = append(rows, []string{
			w.Title, fmt.Sprint(w.Partitions), formatNumber(records.Median()),
			formatNumber(all.Sample(w.Name, Shunt, RecordBytes).Median()), fmt.Sprint(len(records)),
		})
	}
	return rows
}

func (all Results) noteRows() (rows [][]string) {
	notes := map[string]string{}
	for _, r := range all {
		maps.Copy(notes, r.Notes)
	}
	for _, name := range slices.Sorted(maps.Keys(notes)) {
		rows = append(rows, []string{name, notes[name]})
	}
	return rows
}
