package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/cli/overview"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// numbered is a pipeline that sends each row to both sinks.
type numbered struct {
	*testbed.Pipeline
	t      *testing.T
	bed    *testbed.Bed
	source string
	next   int
}

const numberedPipeline = `
sources: [{topic: "{bed}ODS", format: maxwell}]
routes:
  - {name: facts, tables: [t], kafka: {topic: "{bed}DWD"}}
  - {name: dimensions, tables: [t], redis: {key: "DIM:T:{pk}"}}
`

func newNumbered(t *testing.T, partitions int32) *numbered {
	t.Parallel()
	bed := testbed.New(t)
	return &numbered{t: t, bed: bed, source: bed.CreateTopic("ODS", partitions), Pipeline: bed.Pipeline(numberedPipeline)}
}

// add sends rows to a partition, as if made some time ago.
func (n *numbered) add(partition int32, count int, ago time.Duration) {
	var records []*kgo.Record
	for range count {
		n.next++
		records = append(records, &kgo.Record{
			Topic: n.source, Partition: partition, Timestamp: time.Now().Add(-ago), Value: []byte(insert("t", fmt.Sprintf(`{"id":%d}`, n.next))),
		})
	}
	n.bed.Produce(records...)
}

// expect waits for the pipeline, and counts what the sinks hold.
func (n *numbered) expect(facts, rows int) {
	n.t.Helper()
	n.WaitCaughtUp(n.source)
	// On a real broker, a transaction shows a moment after its commit.
	testbed.Eventually(n.t, "the outputs", func() error {
		if f, r := len(n.bed.Read(n.bed.Name+"DWD")), len(redisValues(n.t, n.bed)); f != facts || r != rows {
			return fmt.Errorf("%d facts and %d rows, want %d and %d", f, r, facts, rows)
		}
		return nil
	})
}

func (n *numbered) hash() map[string]string {
	return n.bed.Redis.HGetAll(n.t.Context(), n.OffsetsKey(n.source)).Val()
}

// setHash edits partition 0's offset by hand.
func (n *numbered) setHash(value any) {
	must(n.t, n.bed.Redis.HSet(n.t.Context(), n.OffsetsKey(n.source), 0, value).Err())
}

func (n *numbered) seek(args ...string) testbed.Result {
	return n.Shunt(append([]string{"offsets", "seek"}, args...)...)
}

func (n *numbered) status() (s overview.Snapshot) {
	n.t.Helper()
	got := n.Shunt("status", "-o", "json")
	if err := json.Unmarshal([]byte(got.Stdout), &s); err != nil || s.Healthy() != (got.Code == 0) {
		n.t.Fatalf("status: %v, %+v", err, got)
	}
	return s
}

func (n *numbered) await(what string, reached func(overview.Snapshot) bool) (s overview.Snapshot) {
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

// mend waits for partition 0 to halt, and runs the command that the halt names.
func (n *numbered) mend(reason string, says ...string) {
	n.t.Helper()
	halt := n.await(reason, func(s overview.Snapshot) bool {
		return len(s.Partitions) > 0 && s.Partitions[0].Halt != nil && s.Partitions[0].Halt.Reason == reason
	}).Partitions[0].Halt
	shows(n.t, n.Shunt("status"), 1, "is halted", halt.Mend)
	shows(n.t, n.Shunt(append(strings.Fields(halt.Mend)[1:], "--yes", "--wait")...), 0, append(says, "100%")...)
	n.await("the halt to end", func(s overview.Snapshot) bool { return s.State == overview.Running })
}

func TestSeekOnARunningPipelineDoesWhatItSaid(t *testing.T) {
	n := newNumbered(t, 2)
	n.add(0, 10, 3*time.Hour)
	n.add(0, 4, time.Minute)
	n.add(1, 6, 2*time.Hour)
	n.StartAsOne()
	n.expect(20, 20)

	shows(t, n.seek("--to", "-1h", "--dry-run"), 0, "kafka would repeat 4 records and skip 0")
	shows(t, n.seek("--to", "earliest"), 2, "redis would repeat 20 records", "add --yes")
	shows(t, n.seek("--to", "7", "--yes"), 1, "/1: offset 7 is not between")
	shows(t, n.seek("--to", "earliest", "--sinks", "reddis", "--yes"), 2, `no sink "reddis"`)
	shows(t, n.seek("--to", "earliest", "--topic", "", "--yes"), 2, "--topic is empty")
	shows(t, n.seek("--to", "earliest", "--partition", "2", "--yes"), 1, "no partition 2")
	shows(t, n.seek("--to", "2999-01-01T00:00:00Z", "--yes"), 1, "not between 1970 and now")
	if history := n.Shunt("offsets", "history"); strings.Contains(history.Stdout, "seek") || !strings.Contains(history.Stdout, "commit") {
		t.Fatalf("a dry or refused seek is in the history, or no commit is:\n%s", history.Stdout)
	}

	shows(t, n.seek("--to", "-1h", "--yes", "--wait"), 0, "kafka will repeat 4 records", "100%")
	n.expect(24, 20)
	must(t, n.bed.Redis.Del(t.Context(), "DIM:T:1", "DIM:T:20").Err())
	shows(t, n.seek("--to", "earliest", "--sinks", "redis", "--yes", "--wait"), 0, "redis will repeat 20 records")
	n.add(0, 1, 0)
	n.expect(25, 21)
	shows(t, n.Shunt("offsets", "history", "--skip-commits"), 0, "seek "+n.source+"/0 14 10 all", "seek "+n.source+"/1 6 0 redis")
}

func TestOffsetsOfAStoppedPipelineMoveExportAndImport(t *testing.T) {
	n := newNumbered(t, 2)
	n.add(0, 10, 0)
	n.add(1, 5, 0)
	shows(t, n.seek("--to", "latest", "--partition", "0", "--yes"), 1, "seek all partitions")
	shows(t, n.seek("--to", "latest", "--sinks", "redis", "--yes"), 1, "no sink has a position")
	shows(t, n.seek("--to", "latest", "--yes"), 0, "skip 15")
	shows(t, n.seek("--to", "7", "--partition", "0", "--sinks", "redis", "--yes"), 0, "redis will repeat 3 records")
	exported := n.Shunt("offsets", "export").Stdout

	shows(t, n.seek("--to", "earliest", "--yes"), 0, "Moved 2 partitions")
	shows(t, n.Shunt("offsets", "import", "--yes", writeFile(t, strings.Replace(exported, `"offset": 5`, `"offset": null`, 1))), 2, "offset are required")
	if want := map[string]string{"0": "0", "1": "0"}; !maps.Equal(n.hash(), want) {
		t.Fatalf("a refused import changed the hash to %v", n.hash())
	}
	shows(t, n.Shunt("offsets", "import", "--yes", writeFile(t, "\ufeff"+strings.ReplaceAll(exported, "\n", "\r\n"))), 0, "Moved 2 partitions")
	n.add(1, 1, 0)
	n.StartAsOne()
	n.expect(1, 4)
	shows(t, n.Shunt("offsets", "show"), 0, n.source+"/0 10 kafka=10 redis=10")
}

func TestMendOfATrimmedOffsetSkipsOnlyWhatIsGone(t *testing.T) {
	n := newNumbered(t, 1)
	n.add(0, 6, 0)
	n.add(0, 4, 0)
	n.setHash(2)
	var before kadm.Offsets
	before.AddOffset(n.source, 0, 6, -1)
	_, err := n.bed.Admin.DeleteRecords(t.Context(), before)
	must(t, err)
	n.StartAsOne()
	n.mend("OUT_OF_RANGE", "kafka will repeat 0 records and skip 4")
	n.expect(4, 4)
}

func TestMendsOfABadEditRepeatNothing(t *testing.T) {
	n := newNumbered(t, 1)
	n.add(0, 5, 0)
	n.StartAsOne()
	n.expect(5, 5)
	n.setHash(99)
	n.mend("OUT_OF_RANGE", "kafka will repeat 0 records and skip 0")
	n.setHash("five")
	n.add(0, 3, 0) // The stream may deliver these before it notices, but can't commit them.
	n.mend("BAD_OFFSET")
	n.expect(8, 8)
}

func TestMendOfARecreatedTopicReadsItFromItsBeginning(t *testing.T) {
	n := newNumbered(t, 1)
	n.add(0, 5, 0)
	process := n.StartAsOne()
	n.expect(5, 5)
	process.Stop()
	_, err := n.bed.Admin.DeleteTopic(t.Context(), n.source)
	must(t, err)
	n.bed.Kafka.PurgeTopicsFromClient(n.source)
	testbed.Eventually(t, "the topic to be created again", func() error {
		_, err := n.bed.Admin.CreateTopic(t.Context(), 1, 1, nil, n.source)
		return err
	})
	n.add(0, 7, 0)
	process.Start()
	n.mend("TOPIC_RECREATED", "kafka will repeat 0 records and skip 0")
	n.expect(12, 12)
}

// commitAsStranger leaves an offset in the group, as the old job's auto-commit did.
func (n *numbered) commitAsStranger() {
	var offsets kadm.Offsets
	offsets.AddOffset(n.source, 0, 1, -1)
	testbed.Eventually(n.t, "a commit", func() error { return n.bed.Admin.CommitAllOffsets(n.t.Context(), n.Name, offsets) })
}

func TestMendOfAMissingHashStartsTheWholeSource(t *testing.T) {
	n := newNumbered(t, 2)
	n.add(0, 3, 0)
	n.add(1, 2, 0)
	n.commitAsStranger()
	n.StartAsOne()
	n.mend("HASH_NOT_FOUND", "Moved 2 partitions")
	n.expect(5, 5)
}
