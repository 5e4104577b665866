package e2e

import (
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

func TestSeekOnARunningPipelineMatchesItsPreview(t *testing.T) {
	n := newNumberedRun(t, 2)
	n.addRows(0, 10, 3*time.Hour)
	n.addRows(0, 4, time.Minute)
	n.addRows(1, 6, 2*time.Hour)
	n.StartInOneProcess()
	n.expectCounts(20, 20)

	expectOutput(t, n.seek("--to", "-1h", "--dry-run"), 0, "kafka would repeat 4 records and skip 0")
	expectOutput(t, n.seek("--to", "earliest"), 2, "redis would repeat 20 records", "add --yes")
	expectOutput(t, n.seek("--to", "7", "--yes"), 1, "/1: offset 7 is not between")
	expectOutput(t, n.seek("--to", "earliest", "--sinks", "reddis", "--yes"), 2, `no sink "reddis"`)
	expectOutput(t, n.seek("--to", "earliest", "--topic", "", "--yes"), 2, "--topic is empty")
	expectOutput(t, n.seek("--to", "earliest", "--partition", "2", "--yes"), 1, "no partition 2")
	expectOutput(t, n.seek("--to", "2999-01-01T00:00:00Z", "--yes"), 1, "not between 1970 and now")
	if history := n.RunShunt("offsets", "history"); strings.Contains(history.Stdout, "seek") || !strings.Contains(history.Stdout, "commit") {
		t.Fatalf("a dry or refused seek is in the history, or no commit is:\n%s", history.Stdout)
	}

	expectOutput(t, n.seek("--to", "-1h", "--yes", "--wait"), 0, "kafka will repeat 4 records", "100%")
	n.expectCounts(24, 20)
	must(t, n.env.Redis.Del(t.Context(), "DIM:T:1", "DIM:T:20").Err())
	expectOutput(t, n.seek("--to", "earliest", "--sinks", "redis", "--yes", "--wait"), 0, "redis will repeat 20 records")
	n.addRows(0, 1, 0)
	n.expectCounts(25, 21)
	expectOutput(t, n.RunShunt("offsets", "history", "--skip-commits"), 0, "seek "+n.source+"/0 14 10 all", "seek "+n.source+"/1 6 0 redis")
}

func TestOffsetsOfAStoppedPipelineCanBeMovedExportedAndImported(t *testing.T) {
	n := newNumberedRun(t, 2)
	n.addRows(0, 10, 0)
	n.addRows(1, 5, 0)
	expectOutput(t, n.seek("--to", "latest", "--partition", "0", "--yes"), 1, "seek all partitions")
	expectOutput(t, n.seek("--to", "latest", "--sinks", "redis", "--yes"), 1, "no sink has a position")
	expectOutput(t, n.seek("--to", "latest", "--yes"), 0, "skip 15")
	expectOutput(t, n.seek("--to", "7", "--partition", "0", "--sinks", "redis", "--yes"), 0, "redis will repeat 3 records")
	exported := n.RunShunt("offsets", "export").Stdout

	expectOutput(t, n.seek("--to", "earliest", "--yes"), 0, "Moved 2 partitions")
	expectOutput(t, n.RunShunt("offsets", "import", "--yes", writeFile(t, strings.Replace(exported, `"offset": 5`, `"offset": null`, 1))), 2, "offset are required")
	if want := map[string]string{"0": "0", "1": "0"}; !maps.Equal(n.hash(), want) {
		t.Fatalf("a refused import changed the hash to %v", n.hash())
	}
	expectOutput(t, n.RunShunt("offsets", "import", "--yes", writeFile(t, "\ufeff"+strings.ReplaceAll(exported, "\n", "\r\n"))), 0, "Moved 2 partitions")
	n.addRows(1, 1, 0)
	n.StartInOneProcess()
	n.expectCounts(1, 4)
	expectOutput(t, n.RunShunt("offsets", "show"), 0, n.source+"/0 10 kafka=10 redis=10")
}

func TestFixForATrimmedOffsetSkipsOnlyWhatIsGone(t *testing.T) {
	n := newNumberedRun(t, 1)
	n.addRows(0, 6, 0)
	n.addRows(0, 4, 0)
	n.setHash(2)
	var before kadm.Offsets
	before.AddOffset(n.source, 0, 6, -1)
	_, err := n.env.Admin.DeleteRecords(t.Context(), before)
	must(t, err)
	n.StartInOneProcess()
	n.fixHalt("OUT_OF_RANGE", "kafka will repeat 0 records and skip 4")
	n.expectCounts(4, 4)
}

func TestFixesForABadHashEditRepeatNothing(t *testing.T) {
	n := newNumberedRun(t, 1)
	n.addRows(0, 5, 0)
	n.StartInOneProcess()
	n.expectCounts(5, 5)
	n.setHash(99)
	n.fixHalt("OUT_OF_RANGE", "kafka will repeat 0 records and skip 0")
	n.setHash("five")
	// The stream may deliver these rows before it notices the edit, but it can't commit them to the keeper.
	n.addRows(0, 3, 0)
	n.fixHalt("BAD_OFFSET")
	n.expectCounts(8, 8)
}

func TestFixForARecreatedTopicReadsItFromItsBeginning(t *testing.T) {
	n := newNumberedRun(t, 1)
	n.addRows(0, 5, 0)
	process := n.StartInOneProcess()
	n.expectCounts(5, 5)
	process.Stop()
	_, err := n.env.Admin.DeleteTopic(t.Context(), n.source)
	must(t, err)
	n.env.Kafka.PurgeTopicsFromClient(n.source)
	testbed.Eventually(t, "the topic to be created again", func() error {
		_, err := n.env.Admin.CreateTopic(t.Context(), 1, 1, nil, n.source)
		return err
	})
	n.addRows(0, 7, 0)
	process.Start()
	n.fixHalt("TOPIC_RECREATED", "kafka will repeat 0 records and skip 0")
	n.expectCounts(12, 12)
}

func TestFixForAMissingHashStartsTheWholeSource(t *testing.T) {
	n := newNumberedRun(t, 2)
	n.addRows(0, 3, 0)
	n.addRows(1, 2, 0)
	n.commitAsOldJob()
	n.StartInOneProcess()
	n.fixHalt("HASH_NOT_FOUND", "Moved 2 partitions")
	n.expectCounts(5, 5)
}
