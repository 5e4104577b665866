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

// Fault is one kind of failure. Inject causes the failure and then undoes it. Inject need
// not wait for the pipeline to recover.
type Fault struct {
	Name   string
	Inject func(rng *rand.Rand)
}

// Faults returns the faults that work with any workload, and during which every guarantee must hold.
func (h *Harness) Faults() []Fault {
	return slices.Concat(h.processFaults(), h.staleFaults(), h.linkFaults(), h.kafkaFaults())
}

// Schedule returns n faults in a random order that the seed decides. No entry of faults is
// repeated until every entry has been used.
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
	// Took is the time from the fault's start until it was undone. Recovery is the time from then
	// until the pipeline had caught up. Recovery is 0 if the next fault did not wait for the pipeline.
	Took, Recovery time.Duration
}

// Inject runs the faults one after another. After about three in four faults it calls
// catchUp, which must wait until the pipeline has delivered all records written so far.
// After the other faults, the next fault starts during the recovery.
func (h *Harness) Inject(faults []Fault, seed uint64, catchUp func()) []Result {
	h.t.Helper()
	var results []Result
	for i, fault := range faults {
		// Each fault has its own random numbers, so that the timing of one fault doesn't change the next fault.
		rng := rand.New(rand.NewPCG(seed, uint64(i)+1))
		overlap := rng.IntN(4) == 0 && i < len(faults)-1
		h.Logf("fault %d: %s", i+1, fault.Name)
		began := time.Now()
		fault.Inject(rng)
		result := Result{Name: fault.Name, Took: time.Since(began)}
		h.Logf("undone")
		if !overlap {
			catchUp()
			result.Recovery = time.Since(began) - result.Took
		}
		for _, replica := range h.Pipeline.Processes() {
			if !replica.Running() {
				h.t.Fatalf("%s ended by itself, during or after fault %d: %s", replica.Name, i+1, fault.Name)
			}
		}
		results = append(results, result)
	}
	return results
}

// FormatResults returns a text table with one line for each fault name.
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
	_ = table.Flush() // A write to memory cannot fail.
	return text.String()
}

func seconds(d time.Duration) string {
	if d == 0 {
		return ""
	}
	return fmt.Sprintf("%.1f s", d.Seconds())
}

// SleepUpTo sleeps for a random time up to most.
func SleepUpTo(rng *rand.Rand, most time.Duration) {
	time.Sleep(time.Duration(rng.Int64N(int64(most))))
}
