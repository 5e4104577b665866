package main

import (
	"cmp"
	"fmt"
	"log"
	"os"
	"text/tabwriter"

	"github.com/shunt-cdc/shunt/services/bench/report"
	"github.com/shunt-cdc/shunt/services/bench/workload"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// compareWithCopy is the command `bench floor`. It prints the cost of a backlog for Shunt and for the bare copy.
func (h *harness) compareWithCopy(t *standaloneTB, w workload.Workload) {
	records := cmp.Or(h.records, w.Records*1_000_000/workload.Base.Records)
	s := h.newScenario(t, w, records, forThroughput, []string{report.Shunt, report.Copy})
	log.Print("warming up")
	s.warmUp()
	runs := map[string][]drainResult{}
	for run := 1; run <= h.runs; run++ {
		s.drainWithEach(backlog{s.data.Messages, 1}, func(sys *system, d drainResult) {
			log.Printf("run %d: %s %v", run, sys.name, d.figures())
			runs[sys.name] = append(runs[sys.name], d)
		})
	}
	fmt.Printf("\n%s: %d records of %d bytes in %d partitions. Outputs checked. Medians of %d runs.\n\n",
		w.Title, records, s.data.AverageBytes(), w.Partitions, h.runs)
	printCopyComparison(runs[report.Shunt], runs[report.Copy])
}

func printCopyComparison(shunt, floor []drainResult) {
	median := func(runs []drainResult, figure func(drainResult) float64) float64 {
		var values report.Sample
		for _, d := range runs {
			values = append(values, figure(d))
		}
		return values.Median()
	}
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', tabwriter.AlignRight)
	defer out.Flush()
	both := func(label string, digits int, figure func(drainResult) float64) {
		a, b := median(shunt, figure), median(floor, figure)
		fmt.Fprintf(out, "%-20s\t%.*f\t%.*f\t%.2f\t\n", label, digits, a, digits, b, a/b)
	}
	one := func(label string, digits int, figure func(drainResult) float64) {
		fmt.Fprintf(out, "  %-18s\t%.*f\t\t\t\n", label, digits, median(shunt, figure))
	}
	fmt.Fprint(out, "\tshunt\tcopy\tratio\t\n")
	both("Records/s", 0, func(d drainResult) float64 { return float64(d.records) / d.seconds })
	both("CPU seconds", 2, func(d drainResult) float64 { return total(d.cpu) })
	for i, service := range testbed.Services {
		one(service, 2, func(d drainResult) float64 { return d.cpu[i] })
	}
	both("Servers' CPU seconds", 2, func(d drainResult) float64 { return d.kafkaCPU + d.redisCPU })
	one("Kafka", 2, func(d drainResult) float64 { return d.kafkaCPU })
	one("Redis", 2, func(d drainResult) float64 { return d.redisCPU })
	// A process's peak memory never falls, so the last run has the peak of all runs.
	shunt, floor = shunt[len(shunt)-1:], floor[len(floor)-1:]
	both("Peak memory, MiB", 0, func(d drainResult) float64 { return total(d.peakMiB) })
	for i, service := range testbed.Services {
		one(service, 0, func(d drainResult) float64 { return d.peakMiB[i] })
	}
}
