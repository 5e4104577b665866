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

func (w *world) operatorFaults() []chaos.Fault {
	return []chaos.Fault{
		{Name: "second deployment started", Inject: w.secondDeployment},
		{Name: "Redis wiped during a pause", Inject: w.wipeDuringPause},
		{Name: "producer quota", Inject: w.quota},
	}
}

// secondDeployment runs a pipeline of the same name on another Redis database. The facts that it took would be missing at the end.
func (w *world) secondDeployment(rng *rand.Rand) {
	w.settle()
	if rng.IntN(2) == 0 {
		w.Stop(w.Pipeline.Replicas()...)
		defer w.Pipeline.Start()
	}
	staging := w.Bed.Pipeline(fmt.Sprintf("pipeline: %s\nredis: {url: %q}\nsources: [{topic: %s, format: maxwell}]\nroutes: [{name: facts, kafka: {topic: %[3]s_STAGING}}]",
		w.Pipeline.Name, w.Store.OtherDatabaseURL(), w.source))
	run := staging.StartAsOne()
	run.WaitForLog("pipeline halted")
	chaos.Linger(rng, time.Second)
	run.Stop()
	if n := len(w.Read(w.source + "_STAGING")); n > 0 {
		w.expect(history.NoLoss, fmt.Errorf("the second deployment took %d facts", n))
	}
}

// wipeDuringPause expects no fact until the pipeline is resumed.
func (w *world) wipeDuringPause(rng *rand.Rand) {
	w.settle()
	w.AwaitBalance()
	w.command("pause")
	facts := len(w.Read(w.facts))
	w.loss(func(*rand.Rand) {
		w.Store.Wipe()
		// The offsets hash is back once a new stream has opened.
		w.expect(history.Rebuilt, within(func() error {
			if status := w.Pipeline.Shunt("status").Stdout; !strings.Contains(status, " is paused") || !w.Redis.HExists(w.t.Context(), w.Pipeline.OffsetsKey(w.source), "0").Val() {
				return errors.New(status)
			}
			return nil
		}))
		if now := len(w.Read(w.facts)); now != facts {
			w.expect(history.Rebuilt, fmt.Errorf("%d facts were published during a pause", now-facts))
		}
		w.command("resume")
	})(rng, false)
}

// quota lets the publishers write less than the load makes.
func (w *world) quota(rng *rand.Rand) {
	set := func(op kadm.AlterClientQuotaOp) {
		testbed.Eventually(w.t, "the quota to change", func() error {
			entity := kadm.ClientQuotaEntity{{Type: "client-id", Name: new("shunt-" + w.Pipeline.Name)}}
			answers, err := w.Admin.AlterClientQuotas(w.t.Context(), []kadm.AlterClientQuotaEntry{{Entity: entity, Ops: []kadm.AlterClientQuotaOp{op}}})
			for _, answer := range answers {
				err = errors.Join(err, answer.Err)
			}
			return err
		})
	}
	w.settle()
	set(kadm.AlterClientQuotaOp{Key: "producer_byte_rate", Value: 8192})
	defer set(kadm.AlterClientQuotaOp{Key: "producer_byte_rate", Remove: true})
	w.pen.Lock()
	w.write(2000)
	w.pen.Unlock()
	time.Sleep(2 * time.Second)
	chaos.Linger(rng, 4*time.Second)
}
