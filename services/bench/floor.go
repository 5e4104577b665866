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

var floorSystems = []string{report.Run, report.Services, report.Copy}

// compareWithCopy is the command `bench floor`. It prints the cost of a backlog for both shapes of Shunt and for the bare copy.
func (h *harness) compareWithCopy(t *standaloneTB, w workload.Workload) {
	records := cmp.Or(h.records, w.Records)
	s := h.newScenario(t, w, records, forThroughput, floorSystems)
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
	printCopyComparison(runs)
}

func printCopyComparison(runs map[string][]drainResult) {
	median := func(system string, figure func(drainResult) float64) float64 {
		var values report.Sample
		for _, d := range runs[system] {
			values = append(values, figure(d))
		}
		return values.Median()
	}
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', tabwriter.AlignRight)
	defer out.Flush()
	line := func(label string, digits int, figure func(drainResult) float64) {
		run, services, floor := median(report.Run, figure), median(report.Services, figure), median(report.Copy, figure)
		fmt.Fprintf(out, "%-20s\t%.*f\t%.*f\t%.*f\t%.2f\t%.2f\t\n", label, digits, run, digits, services, digits, floor, run/floor, services/floor)
	}
	lineForEachService := func(digits int, figures func(drainResult) []float64) {
		for i, service := range testbed.Services {
			fmt.Fprintf(out, "  %-18s\t\t%.*f\t\t\t\t\n", service, digits, median(report.Services, func(d drainResult) float64 { return figures(d)[i] }))
		}
	}
	fmt.Fprint(out, "\t1 process\t4 processes\tcopy\t1 to copy\t4 to copy\t\n")
	line("Records/s", 0, drainResult.rate)
	line("CPU seconds", 2, func(d drainResult) float64 { return total(d.cpu) })
	lineForEachService(2, func(d drainResult) []float64 { return d.cpu })
	line("Kafka's CPU seconds", 2, func(d drainResult) float64 { return d.kafkaCPU })
	line("Servers' CPU seconds", 2, func(d drainResult) float64 { return d.kafkaCPU + d.redisCPU })
	// A process's peak memory never falls, so the last run has the peak of all runs.
	for system, all := range runs {
		runs[system] = all[len(all)-1:]
	}
	line("Peak memory, MiB", 0, func(d drainResult) float64 { return total(d.peakMiB) })
	lineForEachService(0, func(d drainResult) []float64 { return d.peakMiB })
}
