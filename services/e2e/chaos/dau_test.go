package chaos_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/shunt-cdc/shunt/services/e2e/chaos"
	"github.com/shunt-cdc/shunt/services/e2e/dau"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// Three pipelines produce the daily active users. The faults hit the last pipeline, and the
// servers that all three share.
func TestPromisesHoldForDailyActiveUsers(t *testing.T) {
	needChaos(t)
	if *only != "" {
		t.Skip("-only chooses among the main run's faults")
	}
	seed, server := *firstSeed, testbed.StartOpenSearch(t)
	setup := chaos.SetupOf(seed)
	setup.OneProcess = *oneProcess
	servers := chaos.StartServers(t, setup)
	traffic := dau.New(t, servers.Env, &testbed.Search{URL: server.URL(), Server: server}, seed)
	database, log := servers.Pipeline(dau.Example(t, "database-split", "")), servers.Pipeline(dau.Example(t, "log-split", ""))
	harness := servers.NewHarness(t, dau.Example(t, "daily-active-users", server.URL()), chaos.Options{Session: chaos.ShortSession, NoFacts: true})
	dimensions, splitter := database.StartInOneProcess(), log.StartInOneProcess()
	database.WaitCaughtUp(traffic.Database)
	dimensions.Stop()
	harness.Pipeline.Start()
	traffic.Send(500)

	stop := startAppLog(t, servers.Env, traffic)
	catchUp := func() {
		log.WaitCaughtUp(traffic.Log)
		harness.Pipeline.WaitCaughtUp(traffic.Pages)
	}
	catchUp()
	// This pipeline writes no Redis rows, so the fault would wait in vain for such a write.
	faults := slices.DeleteFunc(harness.Faults(), func(f chaos.Fault) bool { return f.Name == "stale publisher writes to Redis" })
	faults = append(chaos.Schedule(seed, faults, max(*faultCount/5, 1)), chaos.KillServer("OpenSearch", server),
		chaos.Fault{Name: "kill the log split", Inject: func(*rand.Rand) {
			splitter.Kill()
			splitter.Start()
		}})
	results := harness.Inject(chaos.Schedule(seed, faults, len(faults)), seed, catchUp)
	stop()
	traffic.Send(500)
	catchUp()
	fmt.Printf("\n%s\ndaily active users, seed %d: %d documents\n", chaos.FormatResults(results), seed, traffic.Verify())
	if dead := harness.Pipeline.DeadLetters(); len(dead) > 0 {
		t.Errorf("%d dead letters, such as %v", len(dead), dead[0].Headers)
	}
}

// startAppLog writes the app's log until stop is called.
func startAppLog(t *testing.T, env *testbed.Env, traffic *dau.Traffic) (stop func()) {
	stopping := make(chan struct{})
	var feeding sync.WaitGroup
	feeding.Go(func() {
		for tick := time.Tick(50 * time.Millisecond); ; {
			select {
			case <-stopping:
				return
			case <-tick:
			}
			if err := env.Kafka.ProduceSync(t.Context(), traffic.Next(10)...).FirstErr(); err != nil {
				t.Errorf("writing the log: %v", err)
				return
			}
		}
	})
	stop = sync.OnceFunc(func() {
		close(stopping)
		feeding.Wait()
	})
	t.Cleanup(stop)
	return stop
}
