package chaos_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shunt-cdc/shunt/services/e2e/chaos"
	"github.com/shunt-cdc/shunt/services/e2e/chaos/history"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// mutant is Shunt with one safeguard taken out, by replacing a text in a file under services/.
type mutant struct {
	name, file, old, new string
	// faults should break the promise.
	faults  string
	promise history.Promise
}

var mutants = []mutant{
	{
		name: "no transaction", file: "sinks/kafkasink/producer.go",
		old: "Transactional: p.transactionalID != nil}", new: "Transactional: false}",
		faults: "kill publisher at TxnOffsetCommit", promise: history.NoRepeat,
	},
	{
		name: "no Redis mark", file: "sinks/redissink/transaction.go",
		old: "pipe.Do(ctx, watch...)", new: "",
		faults: "stale publisher writes to Redis", promise: history.NoOlderRow,
	},
	{
		name: "no fencing", file: "sinks/kafkasink/offsets.go",
		old: "= s.open.MemberId, s.open.Generation, &s.open.Instance", new: `= "", -1, nil`,
		faults: "stale ingest commits", promise: history.NoRepeat,
	},
}

// mutate returns the path of the mutant's file and its changed text.
func (m mutant) mutate(t *testing.T) (path, text string) {
	path = filepath.Join(testbed.Root(t), "services", m.file)
	original, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if n := strings.Count(string(original), m.old); n != 1 {
		t.Fatalf("%s has %q %d times, not once", m.file, m.old, n)
	}
	return path, strings.Replace(string(original), m.old, m.new, 1)
}

func TestMutantsStillFitTheCode(t *testing.T) {
	for _, m := range mutants {
		m.mutate(t)
	}
}

func (m mutant) build(t *testing.T) string {
	dir := t.TempDir()
	changed, overlay, binary := filepath.Join(dir, "changed"), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "shunt")
	path, text := m.mutate(t)
	replace, _ := json.Marshal(map[string]any{"Replace": map[string]string{path: changed}}) // Strings always encode.
	for file, content := range map[string][]byte{changed: []byte(text), overlay: replace} {
		if err := os.WriteFile(file, content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if out, err := exec.Command("go", "build", "-overlay", overlay, "-o", binary, "../../cmd/shunt").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return binary
}

func TestChecksFailWithoutTheSafeguards(t *testing.T) {
	needChaos(t)
	// A stale writer's own checks can stop it before it writes, so one try is not enough.
	const tries = 8
	servers := chaos.StartServers(t, chaos.Setup{TransactionVersion: 2, Brokers: 1})
	for i, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			w := newWorkloadRun(t, servers, fmt.Sprint("mutant", i), *firstSeed, chaos.Options{Session: chaos.ShortSession, Publisher: m.build(t)})
			w.Inject(chaos.Schedule(*firstSeed, w.faults(m.faults), tries), *firstSeed, w.catchUp)
			report := w.finish()
			if !slices.Contains(report.Broken(), m.promise) {
				t.Fatalf("%s held; broken: %v", m.promise, report.Broken())
			}
			counts := report[m.promise]
			fmt.Printf("%s: %s fails %d of %d checks, as it should: %s\n", m.name, m.promise, counts.Violations, counts.Checks, counts.Examples[0])
		})
	}
}
