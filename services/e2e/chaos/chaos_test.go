package chaos_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/shunt-cdc/shunt/services/e2e/chaos"
	"github.com/shunt-cdc/shunt/services/e2e/chaos/history"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

var (
	firstSeed  = flag.Uint64("seed", 1, "the first seed")
	seeds      = flag.Uint64("seeds", 1, "how many seeds to run")
	faultCount = flag.Int("faults", 30, "how many faults to inject for each seed, at least 5")
	oneProcess = flag.Bool("one-process", false, "run the pipelines with shunt run, instead of a process for each service")
	only       = flag.String("only", "", "deal only the faults whose names match this regular expression")
)

func init() {
	flag.DurationVar(&testbed.Patience, "patience", testbed.Patience, "how long to wait for anything")
}

func needChaos(t *testing.T) {
	t.Helper()
	if os.Getenv("SHUNT_CHAOS") == "" {
		t.Skip("takes minutes: see `make help` for the chaos targets")
	}
}

// outcome holds the injected faults and the check results of one or more runs.
type outcome struct {
	results []chaos.Result
	report  history.Report
	changes int
}

func (o *outcome) add(other outcome) {
	o.results, o.changes = append(o.results, other.results...), o.changes+other.changes
	o.report.Add(other.report)
}

func (o *outcome) String() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "PROMISE\tCHECKS\tVIOLATIONS")
	for p, counts := range o.report {
		fmt.Fprintf(table, "%s\t%d\t%d\n", history.Promise(p), counts.Checks, counts.Violations)
	}
	_ = table.Flush() // A write to memory cannot fail.
	return fmt.Sprintf("%s\n%s\n%d faults over %d changes", chaos.FormatResults(o.results), &text, len(o.results), o.changes)
}

func TestPromisesHoldUnderFaults(t *testing.T) {
	needChaos(t)
	var mu sync.Mutex
	var total outcome
	var failed []uint64
	t.Run("seed", func(t *testing.T) {
		for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				t.Parallel()
				var o outcome
				t.Cleanup(func() {
					mu.Lock()
					defer mu.Unlock()
					if total.add(o); t.Failed() {
						failed = append(failed, seed)
					}
				})
				runSeed(t, seed, &o)
			})
		}
	})
	fmt.Printf("\n%s, %d seeds from %d on; failed: %v\n", &total, *seeds, *firstSeed, failed)
}

func runSeed(t *testing.T, seed uint64, o *outcome) {
	began, setup := time.Now(), chaos.SetupOf(seed)
	setup.OneProcess = *oneProcess
	fmt.Printf("seed %d: %s\n", seed, setup)
	servers := chaos.StartServers(t, setup)

	// The rolling restart must abort no transaction, so it gets a pipeline of its own with the default
	// session timeout. Any other fault, or a short session on a busy machine, may abort transactions.
	restartRun := newWorkloadRun(t, servers, "calm", seed, chaos.Options{})
	o.add(restartRun.injectAndCheck(seed, chaos.Fault{Name: "rolling restart", Inject: restartRun.rollingRestart}))

	w := newWorkloadRun(t, servers, "storm", seed, chaos.Options{Session: chaos.ShortSession})
	faults := chaos.Schedule(seed, w.faults(*only), max(*faultCount-len(o.results)-len(w.lastFaults()), 1))
	o.add(w.injectAndCheck(seed, append(faults, w.lastFaults()...)...))
	fmt.Printf("seed %d: %d faults in %.0f s, promises broken: %v\n", seed, len(o.results), time.Since(began).Seconds(), o.report.Broken())
}

// faults returns the faults whose names match a regular expression.
func (w *workloadRun) faults(names string) []chaos.Fault {
	wanted, err := regexp.Compile(names)
	w.must(err)
	all := slices.Concat(w.Faults(), w.redisFaults(), w.offsetFaults(), w.sourceFaults(), w.operatorFaults())
	all = slices.DeleteFunc(all, func(f chaos.Fault) bool { return !wanted.MatchString(f.Name) })
	if len(all) == 0 {
		w.t.Skipf("no fault for these servers matches %q", names)
	}
	return all
}

// injectAndCheck injects the faults and finishes the run. It reports each broken promise as
// a test error, even if a fault ends the test early.
func (w *workloadRun) injectAndCheck(seed uint64, faults ...chaos.Fault) outcome {
	defer w.withHistory(func(h *history.History) {
		for _, p := range h.Broken() {
			w.t.Errorf("%s: %d violations, such as\n%s", p, h.Report[p].Violations, strings.Join(h.Report[p].Examples, "\n"))
		}
	})
	return outcome{w.Inject(faults, seed, w.catchUp), w.finish(), w.nextNumber() - 1}
}

func (w *workloadRun) rollingRestart(rng *rand.Rand) {
	before := w.countAborts()
	longest := w.RollingRestart(rng, w.writeAndCatchUp)
	if aborted := w.countAborts() - before; aborted > 0 {
		w.t.Errorf("a rolling restart left %d abort markers; the slowest replica stopped in %s", aborted, longest)
	}
}
