// Command bench measures Shunt on Apache Kafka and Redis, beside a bare copy of
// the topic and beside its peers. docs/performance.md gives the method. It needs Linux.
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

// options are the command line's.
type options struct {
	runs, records int
	env           []string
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
	flags.StringArrayVar(&o.env, "env", nil, "NAME=VALUE for Shunt's services, in which {service} is the service's name; may be repeated")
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
			if err := among("workload", names, workloadNames()); err != nil {
				return err
			}
			return inLab(*o, func(l *lab) {
				measure := l.floor
				if watched {
					measure = l.watched
				}
				for _, w := range workload.All {
					if slices.Contains(names, w.Name) {
						l.part(w.Name, func(t *scope) { measure(t, w) })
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
	var r race
	var page string
	var renderOnly bool
	cmd := &cobra.Command{
		Use:   "peers",
		Short: "Measure Shunt beside Kafka Streams, Flink and Spark Streaming, and rewrite the page of results",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			err := errors.Join(among("part", r.parts, partNames()), among("contestant", r.names, report.Contestants))
			if err != nil {
				return err
			}
			// Shunt must have the first turn, as it can't be frozen for long.
			r.names = slices.DeleteFunc(slices.Clone(report.Contestants), func(name string) bool { return !slices.Contains(r.names, name) })
			if !renderOnly {
				err = inLab(*o, func(l *lab) {
					r.lab = l
					r.start()
				})
			}
			results, loadErr := report.Load(r.results)
			if loadErr != nil || page == "" {
				return errors.Join(err, loadErr)
			}
			return errors.Join(err, results.WritePage(page))
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&r.parts, "part", partNames(), "what to measure")
	flags.StringSliceVar(&r.names, "contestant", report.Contestants, "whom to measure")
	flags.StringVar(&r.results, "results", "docs/performance.jsonl", "the file of results; a part's new runs replace its old ones")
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

func among(flag string, chosen, choices []string) error {
	for _, name := range chosen {
		if !slices.Contains(choices, name) {
			return fmt.Errorf("--%s: there is no %q; the choices are %s", flag, name, strings.Join(choices, ", "))
		}
	}
	return nil
}

// inLab runs f with the servers up, and fails if any of its parts did.
func inLab(o options, f func(*lab)) error {
	failed := []string{"the set-up"}
	within(func(t *scope) {
		l := newLab(t, o)
		f(l)
		failed = l.failed
	})
	if len(failed) > 0 {
		return fmt.Errorf("these failed: %s", strings.Join(failed, ", "))
	}
	return nil
}

// part runs f in a scope of its own, so that one failure doesn't lose the other parts.
func (l *lab) part(name string, f func(t *scope)) {
	start := time.Now()
	if !within(f) {
		l.failed = append(l.failed, name)
	}
	log.Printf("%s took %.0f s", name, time.Since(start).Seconds())
}
