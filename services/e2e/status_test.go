package e2e

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/shunt-cdc/shunt/services/internal/cli/overview"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// awaitLag waits until the status shows this state, this many records of lag, and between
// one and two hours of lag in time.
func (n *numberedRun) awaitLag(state string, records int64) {
	n.t.Helper()
	n.awaitStatus(fmt.Sprint(state, " with a lag of ", records), func(s overview.Snapshot) bool {
		return s.State == state && s.LagRecords == records && s.LagSeconds >= 3600 && s.LagSeconds < 7200
	})
}

func TestLagIsRightBeforeAnyStreamHasOpened(t *testing.T) {
	n := newNumberedRun(t, 1)
	n.addRows(0, 7, 5*time.Hour)
	n.addRows(0, 3, time.Hour)
	n.setHash(7)
	n.awaitLag(overview.Stopped, 3)
	expectOutput(t, n.RunShunt("status"), 1, "no owner", "No answer from the router")
	n.Service(testbed.Keeper).Start()
	n.Service(testbed.Ingest).Start()
	n.awaitStatus("an owner", func(s overview.Snapshot) bool { return len(s.Partitions) == 1 && s.Partitions[0].Owner != "" })
	n.awaitLag(overview.Troubled, 3)
}

func TestStatusAddsUpAllReplicas(t *testing.T) {
	n := newNumberedRun(t, 2)
	n.Pipeline = n.env.ReplicatedPipeline(2, numberedPipeline)
	n.Start()
	n.awaitStatus("two owners", func(s overview.Snapshot) bool {
		return s.State == overview.Running && s.Partitions[0].Owner != s.Partitions[1].Owner
	})
	n.addRows(0, 3, 0)
	n.addRows(1, 4, 0)
	n.env.ProduceValues(n.source, insert("cart", `{"id":1}`), "{broken")
	n.expectCounts(7, 7)
	expectOutput(t, n.RunShunt("status"), 0, "is running: 0 records behind", "facts 1 7", "shop.cart "+n.source+" 1", "DEAD LETTERS", "shunt dead list")
	gone := n.Replicas(testbed.Publisher)[1]
	gone.Kill()
	expectOutput(t, n.RunShunt("status"), 1, "is troubled", "No answer from the publisher at "+gone.Addr)
}

func TestPauseLeavesTheHashExact(t *testing.T) {
	t.Parallel()
	r := newShopRun(t, 2)
	r.StartInOneProcess()
	r.underLoad(func() {
		r.waitForFlow()
		expectOutput(t, r.RunShunt("pause"), 0, "paused and drained")
	})
	hash := r.env.Redis.HGetAll(t.Context(), r.OffsetsKey(r.source)).Val()
	delivered, seen := r.sent[:0:0], map[int32]int{}
	for _, m := range r.sent {
		partition := testbed.ShopRecord(r.source, 2, m).Partition
		if offset, _ := strconv.Atoi(hash[fmt.Sprint(partition)]); seen[partition] < offset {
			delivered = append(delivered, m)
		}
		seen[partition]++
	}
	r.verifyOutputs(delivered)
	expectOutput(t, r.RunShunt("resume"), 0, "no longer paused")
	r.verify()
}

func TestPauseSurvivesARestart(t *testing.T) {
	n := newNumberedRun(t, 1)
	n.addRows(0, 2, 5*time.Hour)
	process := n.StartInOneProcess()
	n.expectCounts(2, 2)
	expectOutput(t, n.RunShunt("pause"), 0, "paused and drained")
	process.Kill()
	expectOutput(t, n.RunShunt("pause"), 1, "no ingest answers")
	n.addRows(0, 3, time.Hour)
	process.Start()
	n.awaitLag(overview.Paused, 3)
	expectOutput(t, n.RunShunt("resume"), 0, "no longer paused")
	n.expectCounts(5, 5)
	expectOutput(t, n.RunShunt("offsets", "history", "--skip-commits"), 0, "pause", "resume")
}

func TestCompletionKnowsTopicsRoutesAndWords(t *testing.T) {
	n := newNumberedRun(t, 1)
	complete := func(args ...string) testbed.Result {
		return testbed.RunShunt(t, append([]string{"__complete", "-c", n.File}, args...)...)
	}
	expectOutput(t, complete("offsets", "seek", "--topic", ""), 0, n.source)
	expectOutput(t, complete("offsets", "seek", "--sinks", "kafka,r"), 0, "kafka,redis")
	expectOutput(t, complete("tap", "--route", "d"), 0, "dimensions")
	expectOutput(t, complete("status", "--output", ""), 0, "json")
	expectOutput(t, testbed.RunShunt(t, "--version"), 0, "shunt version")
	expectOutput(t, testbed.RunShunt(t, "offsets", "sneek"), 2, "unknown command")
	expectOutput(t, testbed.RunShunt(t, "status", "-o", "xml"), 2, "expected text or json")
}
