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

// redisFault is a fault of Redis. idle says whether the load is paused meanwhile.
type redisFault func(rng *rand.Rand, idle bool)

func (w *workloadRun) redisFaults() []chaos.Fault {
	var faults []chaos.Fault
	add := func(name string, do redisFault) {
		faults = append(faults, chaos.Fault{Name: name, Inject: func(rng *rand.Rand) {
			w.writeAndCatchUp()
			idle := rng.IntN(3) == 0
			if w.Logf("idle: %t", idle); idle {
				defer w.pauseLoad()()
			}
			do(rng, idle)
		}})
	}
	add("Redis refuses the password", w.refusalFault(w.RedisServer.RefusePassword, "WRONGPASS"))
	add("Redis out of memory", w.refusalFault(w.RedisServer.RunOutOfMemory, "OOM"))
	add("Redis shut down", w.refusalFault(w.RedisServer.ShutDown, "Redis"))
	add("Redis wiped", w.dataLossFault(w.wipe))
	add("Redis wiped again while rebuilt", w.dataLossFault(func(rng *rand.Rand) {
		for range 3 {
			w.wipe(rng)
			chaos.SleepUpTo(rng, time.Second)
		}
		w.Kill(rng, chaos.Pick(rng, w.Pipeline.Processes()...))
	}))
	add("Redis restarted from an old snapshot", w.dataLossFault(func(*rand.Rand) {
		old := w.snapshot
		w.snapshot = w.RedisServer.Snapshot()
		w.RedisServer.RestartFrom(old)
	}))
	add("Redis restarted from a recent snapshot", w.dataLossFault(func(rng *rand.Rand) {
		recent := w.RedisServer.Snapshot()
		chaos.SleepUpTo(rng, time.Second)
		w.RedisServer.RestartFrom(recent)
	}))
	if w.Setup.Sentinel {
		add("Redis's master killed under Sentinel", w.dataLossFault(func(*rand.Rand) { w.RedisServer.CrashMaster(700 * time.Millisecond) }))
		add("Redis failed over by Sentinel", w.dataLossFault(func(*rand.Rand) { w.RedisServer.FailOver() }))
	}
	return faults
}

// wipe removes all keys, including the set of fact tables. Half of the time it then acts as
// an operator who has begun to restore the set, with a different table.
func (w *workloadRun) wipe(rng *rand.Rand) {
	if w.RedisServer.Wipe(); rng.IntN(2) == 0 {
		w.must(w.Redis.SAdd(w.t.Context(), "FACT:TABLES", "order_detail").Err())
	}
}

// refusalFault returns a fault in which Redis refuses requests, and expects an ingest to
// report the cause. sampleSinks checks that no change is skipped meanwhile.
func (w *workloadRun) refusalFault(refuse func() (undo func()), cause string) redisFault {
	return func(rng *rand.Rand, idle bool) {
		defer refuse()()
		if idle {
			chaos.SleepUpTo(rng, 2*time.Second)
			w.write(10 * maxPartitions)
		}
		w.expect(history.BadRecordOrBadSink, waitUntil(func() error { return w.checkCauseReported(cause) }))
		chaos.SleepUpTo(rng, 2*time.Second)
	}
}

func (w *workloadRun) checkCauseReported(cause string) error {
	var problems []string
	for _, ingest := range w.Pipeline.Replicas(testbed.Ingest) {
		problems = append(problems, w.Status(ingest).Problem)
	}
	if !strings.Contains(strings.Join(problems, "\n"), cause) {
		return fmt.Errorf("no ingest names the cause, %s: %q", cause, problems)
	}
	return nil
}

// dataLossFault returns a fault in which Redis loses data, and expects Redis to be rebuilt, even with no traffic.
// A partition's keys may hold older rows until the partition is back at its position from before the loss.
func (w *workloadRun) dataLossFault(lose func(*rand.Rand)) redisFault {
	allowRewind := func(until int) {
		w.withHistory(func(h *history.History) {
			for partition := range int32(maxPartitions) {
				h.AllowRewind(partition, 0, until)
			}
		})
	}
	return func(rng *rand.Rand, idle bool) {
		allowRewind(history.Indefinitely)
		lose(rng)
		allowRewind(w.nextNumber())
		if !idle {
			w.writeAndCatchUp()
			defer w.pauseLoad()()
		}
		w.expect(history.Rebuilt, waitUntil(w.checkRedisRows))
	}
}
