package chaos_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/shunt-cdc/shunt/services/e2e/chaos"
	"github.com/shunt-cdc/shunt/services/e2e/chaos/history"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// harm is something done to Redis, with the load running or not.
type harm func(rng *rand.Rand, idle bool)

func (w *world) redisFaults() []chaos.Fault {
	var faults []chaos.Fault
	add := func(name string, do harm) {
		faults = append(faults, chaos.Fault{Name: name, Inject: func(rng *rand.Rand) {
			w.settle()
			idle := rng.IntN(3) == 0
			if w.Note("idle: %t", idle); idle {
				defer w.idle()()
			}
			do(rng, idle)
		}})
	}
	add("Redis refuses the password", w.refusal(w.Store.RefusePassword, "WRONGPASS"))
	add("Redis out of memory", w.refusal(w.Store.RunOutOfMemory, "OOM"))
	add("Redis shut down", w.refusal(w.Store.ShutDown, "Redis"))
	add("Redis wiped", w.loss(w.wipe))
	add("Redis wiped again while rebuilt", w.loss(func(rng *rand.Rand) {
		for range 3 {
			w.wipe(rng)
			chaos.Linger(rng, time.Second)
		}
		w.Kill(rng, chaos.Pick(rng, w.Pipeline.Replicas()...))
	}))
	add("Redis restarted from an old snapshot", w.loss(func(*rand.Rand) {
		old := w.snapshot
		w.snapshot = w.Store.Snapshot()
		w.Store.RestartFrom(old)
	}))
	add("Redis restarted from a recent snapshot", w.loss(func(rng *rand.Rand) {
		recent := w.Store.Snapshot()
		chaos.Linger(rng, time.Second)
		w.Store.RestartFrom(recent)
	}))
	if w.Setup.Sentinel {
		add("Redis's master killed under Sentinel", w.loss(func(*rand.Rand) { w.Store.CrashMaster(700 * time.Millisecond) }))
		add("Redis failed over by Sentinel", w.loss(func(*rand.Rand) { w.Store.FailOver() }))
	}
	return faults
}

// wipe also takes the set of fact tables. At times an operator begins to restore the set, with another table.
func (w *world) wipe(rng *rand.Rand) {
	if w.Store.Wipe(); rng.IntN(2) == 0 {
		w.must(w.Redis.SAdd(w.t.Context(), "FACT:TABLES", "order_detail").Err())
	}
}

// refusal expects an ingest to say why nothing flows. That nothing is passed over meanwhile is for the watcher to see.
func (w *world) refusal(refuse func() (mend func()), cause string) harm {
	return func(rng *rand.Rand, idle bool) {
		defer refuse()()
		if idle {
			chaos.Linger(rng, 2*time.Second)
			w.write(10 * maxPartitions)
		}
		w.expect(history.BadRecordOrBadSink, within(func() error { return w.reports(cause) }))
		chaos.Linger(rng, 2*time.Second)
	}
}

func (w *world) reports(cause string) error {
	var problems []string
	for _, ingest := range w.Pipeline.Replicas(testbed.Ingest) {
		problems = append(problems, w.Status(ingest).Problem)
	}
	if !strings.Contains(strings.Join(problems, "\n"), cause) {
		return fmt.Errorf("no ingest names the cause, %s: %q", cause, problems)
	}
	return nil
}

// loss expects Redis to be made whole again, even with no traffic. Each
// partition's keys are in doubt until it has come back to where it was.
func (w *world) loss(lose func(*rand.Rand)) harm {
	doubt := func(until int) {
		w.locked(func(h *history.History) {
			for partition := range int32(maxPartitions) {
				h.Doubt(partition, 0, until)
			}
		})
	}
	return func(rng *rand.Rand, idle bool) {
		doubt(history.Indefinitely)
		lose(rng)
		doubt(w.nextNumber())
		if !idle {
			w.settle()
			defer w.idle()()
		}
		w.expect(history.Rebuilt, within(w.redisSettled))
	}
}
