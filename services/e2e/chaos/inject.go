package chaos

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// Fault is a kind of trouble. Inject causes it and mends it, and need not wait for the pipeline to recover.
type Fault struct {
	Name   string
	Inject func(rng *rand.Rand)
}

// Faults returns those that suit any workload and suspend no promise.
func (h *Harness) Faults() []Fault {
	return slices.Concat(h.processFaults(), h.staleFaults(), h.linkFaults(), h.kafkaFaults())
}

// Schedule returns n of the faults in a seeded order. None comes again before all have come.
func Schedule(seed uint64, faults []Fault, n int) []Fault {
	rng := rand.New(rand.NewPCG(seed, 0))
	var scheduled []Fault
	for len(scheduled) < n {
		for _, i := range rng.Perm(len(faults)) {
			scheduled = append(scheduled, faults[i])
		}
	}
	return scheduled[:n]
}

// Result is one injected fault.
type Result struct {
	Name string
	// Took is from its start to its mending, and Recovery from then until the
	// pipeline had caught up. That is 0 if the next fault did not wait.
	Took, Recovery time.Duration
}

// Inject runs faults in turn. After most it calls catchUp, which must wait for the
// pipeline to deliver all that was written so far. After the others the next
// fault strikes during the recovery.
func (h *Harness) Inject(faults []Fault, seed uint64, catchUp func()) []Result {
	h.t.Helper()
	var results []Result
	for i, fault := range faults {
		// Each has numbers of its own, so that timing in one doesn't change the next.
		rng := rand.New(rand.NewPCG(seed, uint64(i)+1))
		overlap := rng.IntN(4) == 0 && i < len(faults)-1
		h.Logf("fault %d: %s", i+1, fault.Name)
		began := time.Now()
		fault.Inject(rng)
		result := Result{Name: fault.Name, Took: time.Since(began)}
		h.Logf("mended")
		if !overlap {
			catchUp()
			result.Recovery = time.Since(began) - result.Took
		}
		for _, replica := range h.Pipeline.Replicas() {
			if !replica.Running() {
				h.t.Fatalf("%s ended by itself, during or after fault %d: %s", replica.Name, i+1, fault.Name)
			}
		}
		results = append(results, result)
	}
	return results
}

// FormatResults sums results up by fault.
func FormatResults(results []Result) string {
	byName := map[string][]Result{}
	for _, result := range results {
		byName[result.Name] = append(byName[result.Name], result)
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "FAULT\tTIMES\tLONGEST\tSLOWEST RECOVERY")
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		var took, recovery time.Duration
		for _, result := range byName[name] {
			took, recovery = max(took, result.Took), max(recovery, result.Recovery)
		}
		fmt.Fprintf(table, "%s\t%d\t%s\t%s\n", name, len(byName[name]), seconds(took), cmp.Or(seconds(recovery), "not awaited"))
	}
	fmt.Fprintf(table, "all\t%d\n", len(results))
	_ = table.Flush() // It writes to memory.
	return text.String()
}

func seconds(d time.Duration) string {
	if d == 0 {
		return ""
	}
	return fmt.Sprintf("%.1f s", d.Seconds())
}

// SleepUpTo lets a fault last for a random time up to most.
func SleepUpTo(rng *rand.Rand, most time.Duration) {
	time.Sleep(time.Duration(rng.Int64N(int64(most))))
}
