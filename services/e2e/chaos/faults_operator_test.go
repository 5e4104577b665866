package chaos_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/shunt-cdc/shunt/services/e2e/chaos"
	"github.com/shunt-cdc/shunt/services/e2e/chaos/history"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

func (w *workloadRun) operatorFaults() []chaos.Fault {
	return []chaos.Fault{
		{Name: "second deployment started", Inject: w.secondDeployment},
		{Name: "Redis wiped during a pause", Inject: w.wipeDuringPause},
		{Name: "producer quota", Inject: w.applyProducerQuota},
	}
}

// secondDeployment runs a pipeline of the same name on another Redis database, and expects that pipeline
// to halt. Any fact that it consumed would be missing from the first pipeline's output at the end.
func (w *workloadRun) secondDeployment(rng *rand.Rand) {
	w.writeAndCatchUp()
	if rng.IntN(2) == 0 {
		w.Stop(w.Pipeline.Processes()...)
		defer w.Pipeline.Start()
	}
	staging := w.Env.Pipeline(fmt.Sprintf("pipeline: %s\nredis: {url: %q}\nsources: [{topic: %s, format: maxwell}]\nroutes: [{name: facts, kafka: {topic: %[3]s_STAGING}}]",
		w.Pipeline.Name, w.RedisServer.OtherDatabaseURL(), w.source))
	run := staging.StartInOneProcess()
	run.WaitForLog("pipeline halted")
	chaos.SleepUpTo(rng, time.Second)
	run.Stop()
	if n := len(w.Read(w.source + "_STAGING")); n > 0 {
		w.expect(history.NoLoss, fmt.Errorf("the second deployment took %d facts", n))
	}
}

// wipeDuringPause wipes Redis while the pipeline is paused, and expects no new fact until the pipeline is resumed.
func (w *workloadRun) wipeDuringPause(rng *rand.Rand) {
	w.writeAndCatchUp()
	w.AwaitBalance()
	w.runShunt("pause")
	facts := len(w.Read(w.facts))
	w.dataLossFault(func(*rand.Rand) {
		w.RedisServer.Wipe()
		// The offsets hash is back once a new stream has opened.
		w.expect(history.Rebuilt, waitUntil(func() error {
			if status := w.Pipeline.RunShunt("status").Stdout; !strings.Contains(status, " is paused") || !w.Redis.HExists(w.t.Context(), w.Pipeline.OffsetsKey(w.source), "0").Val() {
				return errors.New(status)
			}
			return nil
		}))
		if now := len(w.Read(w.facts)); now != facts {
			w.expect(history.Rebuilt, fmt.Errorf("%d facts were published during a pause", now-facts))
		}
		w.runShunt("resume")
	})(rng, false)
}

// applyProducerQuota limits the publishers for a few seconds to fewer bytes than the load needs.
func (w *workloadRun) applyProducerQuota(rng *rand.Rand) {
	set := func(op kadm.AlterClientQuotaOp) {
		testbed.Eventually(w.t, "the quota to change", func() error {
			entity := kadm.ClientQuotaEntity{{Type: "client-id", Name: new("shunt-" + w.Pipeline.Name)}}
			responses, err := w.Admin.AlterClientQuotas(w.t.Context(), []kadm.AlterClientQuotaEntry{{Entity: entity, Ops: []kadm.AlterClientQuotaOp{op}}})
			for _, response := range responses {
				err = errors.Join(err, response.Err)
			}
			return err
		})
	}
	w.writeAndCatchUp()
	set(kadm.AlterClientQuotaOp{Key: "producer_byte_rate", Value: 8192})
	defer set(kadm.AlterClientQuotaOp{Key: "producer_byte_rate", Remove: true})
	w.writeMu.Lock()
	w.write(2000)
	w.writeMu.Unlock()
	time.Sleep(2 * time.Second)
	chaos.SleepUpTo(rng, 4*time.Second)
}
