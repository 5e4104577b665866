package e2e

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/shunt-cdc/shunt/services/internal/cli/overview"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// lags checks partition 0, whose oldest waiting record is an hour old.
func (n *numbered) lags(state string, records int64) {
	n.t.Helper()
	n.await(fmt.Sprint(state, " with a lag of ", records), func(s overview.Snapshot) bool {
		return s.State == state && s.LagRecords == records && s.LagSeconds >= 3600 && s.LagSeconds < 7200
	})
}

func TestLagIsRightBeforeAnyStreamHasOpened(t *testing.T) {
	n := newNumbered(t, 1)
	n.add(0, 7, 5*time.Hour)
	n.add(0, 3, time.Hour)
	n.setHash(7)
	n.lags(overview.Stopped, 3)
	shows(t, n.Shunt("status"), 1, "no owner", "No answer from the router")
	n.Service(testbed.Keeper).Start()
	n.Service(testbed.Ingest).Start()
	n.await("an owner", func(s overview.Snapshot) bool { return len(s.Partitions) == 1 && s.Partitions[0].Owner != "" })
	n.lags(overview.Troubled, 3)
}

func TestStatusAddsUpAllReplicas(t *testing.T) {
	n := newNumbered(t, 2)
	n.Pipeline = n.bed.Replicated(2, numberedPipeline)
	n.Start()
	n.await("two owners", func(s overview.Snapshot) bool {
		return s.State == overview.Running && s.Partitions[0].Owner != s.Partitions[1].Owner
	})
	n.add(0, 3, 0)
	n.add(1, 4, 0)
	n.bed.ProduceValues(n.source, insert("cart", `{"id":1}`), "{broken")
	n.expect(7, 7)
	shows(t, n.Shunt("status"), 0, "is running: 0 records behind", "facts 1 7", "shop.cart "+n.source+" 1", "DEAD LETTERS", "shunt dead list")
	gone := n.Replicas(testbed.Publisher)[1]
	gone.Kill()
	shows(t, n.Shunt("status"), 1, "is troubled", "No answer from the publisher at "+gone.Addr)
}

func TestPauseLeavesTheHashExact(t *testing.T) {
	t.Parallel()
	r := newShopRun(t, 2)
	r.StartAsOne()
	r.underLoad(func() {
		r.waitForFlow()
		shows(t, r.Shunt("pause"), 0, "paused and drained")
	})
	hash := r.bed.Redis.HGetAll(t.Context(), r.OffsetsKey(r.source)).Val()
	delivered, seen := r.sent[:0:0], map[int32]int{}
	for _, m := range r.sent {
		partition := testbed.ShopRecord(r.source, 2, m).Partition
		if offset, _ := strconv.Atoi(hash[fmt.Sprint(partition)]); seen[partition] < offset {
			delivered = append(delivered, m)
		}
		seen[partition]++
	}
	r.verifyOutputs(delivered)
	shows(t, r.Shunt("resume"), 0, "no longer paused")
	r.verify()
}

func TestPauseSurvivesARestart(t *testing.T) {
	n := newNumbered(t, 1)
	n.add(0, 2, 5*time.Hour)
	process := n.StartAsOne()
	n.expect(2, 2)
	shows(t, n.Shunt("pause"), 0, "paused and drained")
	process.Kill()
	shows(t, n.Shunt("pause"), 1, "no ingest answers")
	n.add(0, 3, time.Hour)
	process.Start()
	n.lags(overview.Paused, 3)
	shows(t, n.Shunt("resume"), 0, "no longer paused")
	n.expect(5, 5)
	shows(t, n.Shunt("offsets", "history", "--skip-commits"), 0, "pause", "resume")
}

func TestCompletionKnowsTopicsRoutesAndWords(t *testing.T) {
	n := newNumbered(t, 1)
	complete := func(args ...string) testbed.Result {
		return testbed.Shunt(t, append([]string{"__complete", "-c", n.File}, args...)...)
	}
	shows(t, complete("offsets", "seek", "--topic", ""), 0, n.source)
	shows(t, complete("offsets", "seek", "--sinks", "kafka,r"), 0, "kafka,redis")
	shows(t, complete("tap", "--route", "d"), 0, "dimensions")
	shows(t, complete("status", "--output", ""), 0, "json")
	shows(t, testbed.Shunt(t, "--version"), 0, "shunt version")
	shows(t, testbed.Shunt(t, "offsets", "sneek"), 2, "unknown command")
	shows(t, testbed.Shunt(t, "status", "-o", "xml"), 2, "expected text or json")
}
