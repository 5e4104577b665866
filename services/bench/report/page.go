package report

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shunt-cdc/shunt/services/bench/workload"
)

// Titles are the systems' names on the page.
var Titles = map[string]string{Run: "Shunt, 1 process", Services: "Shunt, 4 processes", Copy: "Bare copy", Streams: "Kafka Streams", Flink: "Flink", Spark: "Spark Streaming"}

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
	out.WriteString("Each figure is the median of its runs, with the least and the most in brackets. A ratio compares Shunt with the best peer.\n\n")
	for _, table := range workloadTables {
		var rows [][]string
		for _, w := range workload.All {
			m, t := metric{all, w.Name, table.figure}, table.others
			if w.Name == workload.Base.Name {
				t = table.base
			}
			rows = append(rows, m.cells(w.Title, t.results(m)...))
		}
		fmt.Fprintf(out, "### %s\n\n", table.title)
		writeTable(out, heading("Workload", resultColumns...), rows...)
	}
	out.WriteString("### More figures of the base workload\n\n")
	writeTable(out, heading("Figure", resultColumns...), all.baseRows()...)
	out.WriteString("### What ran\n\n")
	writeTable(out, []string{"Workload", "Partitions", "Records in a run", "Bytes in a record", "Runs"}, all.sizeRows()...)
	writeTable(out, []string{"Part", "Version"}, all.noteRows()...)
	return out.String()
}

// baseRows has the figures that are measured only on the base workload.
func (all Results) baseRows() (rows [][]string) {
	add := func(label, part, figure string, t target) {
		m := metric{all, part, figure}
		rows = append(rows, m.cells(label, t.results(m)...))
	}
	add("Peak memory with shared pages counted once, MiB", workload.Base.Name, MemoryOnce, target{})
	add("p99 latency at usual settings, ms", UsualLatency, P99, target{peers: exactlyOncePeers, limits: [2]float64{0.5, 0.5}})
	add("The same, all committing every 100 ms", EqualLatency, P99, target{peers: exactlyOncePeers})
	add("First output after SIGKILL and restart, s", Restart, FirstOutput, target{limits: [2]float64{2, 2}})
	add("Idle CPU, % of a core", Idle, IdleCPU, target{limits: [2]float64{1, 1}})
	add("Idle transactions a minute", Idle, Transactions, target{})
	return rows
}

func (all Results) sizeRows() (rows [][]string) {
	for _, w := range workload.All {
		records := all.Sample(w.Name, Run, Records)
		rows = append(rows, []string{
			w.Title, fmt.Sprint(w.Partitions), formatNumber(records.Median()),
			formatNumber(all.Sample(w.Name, Run, RecordBytes).Median()), fmt.Sprint(len(records)),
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
