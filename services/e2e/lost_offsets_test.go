package e2e

import (
	"errors"
	"regexp"
	"strings"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

func TestFactsThatMayRepeatAfterLostGroupOffsetsAreReported(t *testing.T) {
	n := newNumberedRun(t, 1)
	run, ctx := n.StartInOneProcess(), t.Context()
	n.addRows(0, 3, 0)
	n.expectCounts(3, 3)
	positionsKey := "shunt:positions:" + n.source + ":" + n.Name
	trailing := n.env.Redis.HGet(ctx, positionsKey, "0").Val()
	n.addRows(0, 4, 0)
	n.expectCounts(7, 7)
	run.Stop()

	// Set the keeper's position back, as after a crash. Delete the group, as if its offsets had expired.
	must(t, n.env.Redis.HSet(ctx, positionsKey, "0", trailing).Err())
	n.setHash(3)
	testbed.Eventually(t, "the group to be deleted", func() error {
		deleted, err := n.env.Admin.DeleteGroup(ctx, n.Name)
		return errors.Join(err, deleted.Err)
	})
	run.Start()
	run.WaitForLog("may be published twice")
	n.expectCounts(11, 7)
	expectOutput(t, n.RunShunt("status"), 0, "the facts of offsets 3 to 6 may have been published twice")
	expectOutput(t, n.RunShunt("offsets", "history", "--skip-commits"), 0, "repeat "+n.source+"/0 3 7 kafka")
}

func TestATopicThatGetsItsIDIsNotTreatedAsRecreated(t *testing.T) {
	n := newNumberedRun(t, 1)
	run, ctx := n.StartInOneProcess(), t.Context()
	n.addRows(0, 3, 0)
	n.expectCounts(3, 3)
	run.Stop()

	// This is what a broker without topic ids leaves in the entry.
	key := "shunt:positions:" + n.source + ":" + n.Name
	entry := regexp.MustCompile(`[0-9a-f]{32}`).ReplaceAllString(n.env.Redis.HGet(ctx, key, "0").Val(), strings.Repeat("0", 32))
	must(t, n.env.Redis.HSet(ctx, key, "0", entry).Err())
	run.Start()
	n.addRows(0, 2, 0)
	n.expectCounts(5, 5)
}
