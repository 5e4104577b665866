// Command bench measures Shunt on Apache Kafka and Redis, and compares it with a bare copy of the topic and with its
// peers: Kafka Streams, Flink and Spark Streaming. docs/performance.md gives the method. The command needs Linux.
//
// A harness (harness.go) owns the servers. For each workload it sets up a scenario (scenario.go), in which
// each system under test (system.go) runs the same job. Read those three files first. The measurements are in
// drain.go, traffic.go and idle.go. The commands that use them are in floor.go, watched.go and comparison.go.
package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/shunt-cdc/shunt/services/bench/report"
	"github.com/shunt-cdc/shunt/services/bench/workload"
)

// options holds the flags that all commands share.
type options struct {
	runs, records int
	serviceEnv    []string
	settings      string
	patience      time.Duration
}

func main() {
	log.SetFlags(log.Ltime)
	var o options
	root := &cobra.Command{Use: "bench", SilenceUsage: true, CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true}}
	flags := root.PersistentFlags()
	flags.IntVar(&o.runs, "runs", 3, "timed runs of each contestant")
	flags.IntVar(&o.records, "records", 0, "records in a backlog (default: the workload's own)")
	flags.StringArrayVar(&o.serviceEnv, "env", nil, "NAME=VALUE for Shunt's services, in which {service} is the service's name; may be repeated")
	flags.StringVar(&o.settings, "settings", "", "YAML to lay over Shunt's pipeline file")
	flags.DurationVar(&o.patience, "patience", 2*time.Minute, "how long a contestant may commit nothing")
	root.PersistentPreRunE = func(*cobra.Command, []string) error {
		if o.runs < 1 || o.records < 0 {
			return errors.New("--runs and --records must be above zero")
		}
		return nil
	}
	root.AddCommand(floorCommand(&o), peersCommand(&o))
	if root.Execute() != nil {
		os.Exit(1)
	}
}

func floorCommand(o *options) *cobra.Command {
	var names []string
	var watched bool
	cmd := &cobra.Command{
		Use:   "floor",
		Short: "Drain a backlog with Shunt ($SHUNT_BIN, if set) and with a bare copy",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if err := checkChoices("workload", names, workloadNames()); err != nil {
				return err
			}
			return withHarness(*o, func(h *harness) {
				measure := h.compareWithCopy
				if watched {
					measure = h.compareWatched
				}
				for _, w := range workload.All {
					if slices.Contains(names, w.Name) {
						h.runPart(w.Name, func(t *standaloneTB) { measure(t, w) })
					}
				}
			})
		},
	}
	cmd.Flags().StringSliceVar(&names, "workload", []string{workload.Base.Name}, "any of "+strings.Join(workloadNames(), ", "))
	cmd.Flags().BoolVar(&watched, "watched", false, "instead, compare Shunt with and without a scraper and an open flow page")
	return cmd
}

func peersCommand(o *options) *cobra.Command {
	var c comparison
	var page string
	var renderOnly bool
	cmd := &cobra.Command{
		Use:   "peers",
		Short: "Measure Shunt beside Kafka Streams, Flink and Spark Streaming, and rewrite the page of results",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			err := errors.Join(checkChoices("part", c.parts, partNames()), checkChoices("contestant", c.names, report.Systems))
			if err != nil {
				return err
			}
			// The order of the flag's values must not change the order of the turns.
			c.names = slices.DeleteFunc(slices.Clone(report.Systems), func(name string) bool { return !slices.Contains(c.names, name) })
			if !renderOnly {
				err = withHarness(*o, func(h *harness) {
					c.harness = h
					c.run()
				})
			}
			results, loadErr := report.Load(c.results)
			if loadErr != nil || page == "" {
				return errors.Join(err, loadErr)
			}
			return errors.Join(err, results.WritePage(page))
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&c.parts, "part", partNames(), "what to measure")
	flags.StringSliceVar(&c.names, "contestant", report.Systems, "whom to measure")
	flags.StringVar(&c.results, "results", "docs/performance.jsonl", "the file of results; a part's new runs replace its old ones")
	flags.StringVar(&page, "page", "docs/performance.md", "the page to rewrite from that file; empty for none")
	flags.BoolVar(&renderOnly, "render", false, "measure nothing, and only rewrite the page")
	return cmd
}

func workloadNames() (names []string) {
	for _, w := range workload.All {
		names = append(names, w.Name)
	}
	return names
}

// checkChoices returns an error if one of a flag's values is not among the choices.
func checkChoices(flag string, chosen, choices []string) error {
	for _, name := range chosen {
		if !slices.Contains(choices, name) {
			return fmt.Errorf("--%s: there is no %q; the choices are %s", flag, name, strings.Join(choices, ", "))
		}
	}
	return nil
}

// withHarness starts the servers and runs f. It returns an error if the set-up or any part of the benchmark failed.
func withHarness(o options, f func(*harness)) error {
	failed := []string{"the set-up"}
	runWithCleanup(func(t *standaloneTB) {
		h := newHarness(t, o)
		f(h)
		failed = h.failedParts
	})
	if len(failed) > 0 {
		return fmt.Errorf("these failed: %s", strings.Join(failed, ", "))
	}
	return nil
}

// runPart runs one part of the benchmark with a standaloneTB of its own, so that the other
// parts still run if this part fails.
func (h *harness) runPart(name string, f func(t *standaloneTB)) {
	start := time.Now()
	if !runWithCleanup(f) {
		h.failedParts = append(h.failedParts, name)
	}
	log.Printf("%s took %.0f s", name, time.Since(start).Seconds())
}
