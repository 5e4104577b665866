package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/cli/overview"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// numberedRun is a pipeline that writes each row to both Kafka and Redis. The rows are
// numbered, so a test can count what each sink got.
type numberedRun struct {
	*testbed.Pipeline
	t      *testing.T
	env    *testbed.Env
	source string
	next   int
}

const numberedPipeline = `
sources: [{topic: "{prefix}ODS", format: maxwell}]
routes:
  - {name: facts, tables: [t], kafka: {topic: "{prefix}DWD"}}
  - {name: dimensions, tables: [t], redis: {key: "DIM:T:{pk}"}}
`

func newNumberedRun(t *testing.T, partitions int32) *numberedRun {
	t.Parallel()
	env := testbed.New(t)
	return &numberedRun{t: t, env: env, source: env.CreateTopic("ODS", partitions), Pipeline: env.Pipeline(numberedPipeline)}
}

// addRows writes count new rows to a partition, with a timestamp that is ago in the past.
func (n *numberedRun) addRows(partition int32, count int, ago time.Duration) {
	var records []*kgo.Record
	for range count {
		n.next++
		records = append(records, &kgo.Record{
			Topic: n.source, Partition: partition, Timestamp: time.Now().Add(-ago), Value: []byte(insert("t", fmt.Sprintf(`{"id":%d}`, n.next))),
		})
	}
	n.env.Produce(records...)
}

// expectCounts waits until the pipeline has caught up, and the sinks hold these numbers of facts and rows.
func (n *numberedRun) expectCounts(facts, rows int) {
	n.t.Helper()
	n.WaitCaughtUp(n.source)
	// On a real broker, readers see a transaction's records a moment after its commit.
	testbed.Eventually(n.t, "the outputs", func() error {
		if f, r := len(n.env.Read(n.env.Name+"DWD")), len(redisValues(n.t, n.env)); f != facts || r != rows {
			return fmt.Errorf("%d facts and %d rows, want %d and %d", f, r, facts, rows)
		}
		return nil
	})
}

func (n *numberedRun) hash() map[string]string {
	return n.env.Redis.HGetAll(n.t.Context(), n.OffsetsKey(n.source)).Val()
}

// setHash edits partition 0's offset by hand.
func (n *numberedRun) setHash(value any) {
	must(n.t, n.env.Redis.HSet(n.t.Context(), n.OffsetsKey(n.source), 0, value).Err())
}

func (n *numberedRun) seek(args ...string) testbed.Result {
	return n.RunShunt(append([]string{"offsets", "seek"}, args...)...)
}

func (n *numberedRun) status() (s overview.Snapshot) {
	n.t.Helper()
	got := n.RunShunt("status", "-o", "json")
	if err := json.Unmarshal([]byte(got.Stdout), &s); err != nil || s.Healthy() != (got.Code == 0) {
		n.t.Fatalf("status: %v, %+v", err, got)
	}
	return s
}

func (n *numberedRun) awaitStatus(what string, reached func(overview.Snapshot) bool) (s overview.Snapshot) {
	n.t.Helper()
	testbed.Eventually(n.t, what, func() error {
		if s = n.status(); !reached(s) {
			text, _ := json.Marshal(s)
			return fmt.Errorf("%s", text)
		}
		return nil
	})
	return s
}

// fixHalt waits for partition 0 to halt for a reason, and runs the command that the halt
// suggests. The command's output must contain each text in says.
func (n *numberedRun) fixHalt(reason string, says ...string) {
	n.t.Helper()
	halt := n.awaitStatus(reason, func(s overview.Snapshot) bool {
		return len(s.Partitions) > 0 && s.Partitions[0].Halt != nil && s.Partitions[0].Halt.Reason == reason
	}).Partitions[0].Halt
	expectOutput(n.t, n.RunShunt("status"), 1, "is halted", halt.FixCommand)
	expectOutput(n.t, n.RunShunt(append(strings.Fields(halt.FixCommand)[1:], "--yes", "--wait")...), 0, append(says, "100%")...)
	n.awaitStatus("the halt to end", func(s overview.Snapshot) bool { return s.State == overview.Running })
}

// commitAsOldJob leaves an offset in the group, as the old job's auto-commit did.
func (n *numberedRun) commitAsOldJob() {
	var offsets kadm.Offsets
	offsets.AddOffset(n.source, 0, 1, -1)
	testbed.Eventually(n.t, "a commit", func() error { return n.env.Admin.CommitAllOffsets(n.t.Context(), n.Name, offsets) })
}
