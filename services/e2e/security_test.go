package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// Every password and token of these tests holds the marker, and no output may.
const (
	secretMarker = "hush7hush"
	rightSecret  = "right-" + secretMarker + "@/#:?%"
	wrongSecret  = "wrong-" + secretMarker + "@/#:?%"
)

// trial is a pipeline with one record to deliver, to both Kafka and Redis.
type trial struct {
	*testbed.Pipeline
	t      *testing.T
	bed    *testbed.Bed
	source string
	// process is the one that reports a held flow.
	process *testbed.Process
}

func newTrial(t *testing.T, bed *testbed.Bed, settings string) *trial {
	tr := &trial{t: t, bed: bed, source: bed.CreateTopic("ODS", 1)}
	bed.ProduceValues(tr.source, `{"database":"shop","table":"user","type":"insert","data":{"id":1}}`)
	if err := bed.Redis.SAdd(t.Context(), "FACT:"+bed.Name, "user").Err(); err != nil {
		t.Fatal(err)
	}
	tr.Pipeline = bed.Pipeline(`
sources: [{topic: "{bed}ODS", format: maxwell}]
routes:
  - {name: facts, tables_from: "FACT:{bed}", kafka: {topic: "{bed}DWD_{TABLE}"}}
  - {name: dimensions, redis: {key: "DIM:{bed}{TABLE}:{pk}"}}
` + settings)
	return tr
}

func (tr *trial) run(env ...string) *trial {
	tr.process = testbed.NewProcess(tr.t, "run", testbed.Binary(tr.t), "run", "-c", tr.File)
	tr.process.Env = env
	tr.process.Start()
	return tr
}

// isHeld waits for the cause to be logged, and checks that nothing got past it.
func (tr *trial) isHeld(cause string) {
	tr.t.Helper()
	tr.process.WaitForLog(cause)
	if offset := tr.bed.Redis.HGet(tr.t.Context(), tr.OffsetsKey(tr.source), "0").Val(); offset != "" && offset != "0" {
		tr.t.Errorf("the offset moved to %s", offset)
	}
	if !tr.process.Running() {
		tr.t.Error("the process ended")
	}
	tr.isClean()
}

func (tr *trial) delivers() {
	tr.t.Helper()
	tr.WaitCaughtUp(tr.source)
	if facts := tr.bed.Read(tr.bed.Name + "DWD_USER"); len(facts) != 1 {
		tr.t.Errorf("%d facts, want 1", len(facts))
	}
	if row := tr.bed.Redis.Get(tr.t.Context(), "DIM:"+tr.bed.Name+"USER:1").Val(); row != `{"id":1}` {
		tr.t.Errorf("Redis holds %q", row)
	}
	tr.isClean()
}

func (tr *trial) isClean() {
	tr.t.Helper()
	if letters := tr.DeadLetters(); len(letters) > 0 {
		tr.t.Errorf("%d dead letters", len(letters))
	}
	status := tr.Shunt("status")
	said := tr.process.Log() + status.Stdout + status.Stderr
	for _, r := range tr.Replicas() {
		said += r.Log()
	}
	if strings.Contains(said, secretMarker) {
		tr.t.Errorf("a secret leaked:\n%s", said)
	}
}

// documented returns each match of a pattern in the security page, so that what it tells users is what is tested.
func documented(t *testing.T, pattern string) [][]string {
	page, err := os.ReadFile(filepath.Join(testbed.Root(t), "docs", "security.md"))
	matches := regexp.MustCompile(pattern).FindAllStringSubmatch(string(page), -1)
	if len(matches) == 0 {
		t.Fatalf("docs/security.md has nothing like %s: %v", pattern, err)
	}
	return matches
}

func TestServicesWorkTogetherWithEachKindOfCredentials(t *testing.T) {
	t.Parallel()
	certs := testbed.NewCertificates(t, "127.0.0.1")
	for name, settings := range map[string]string{
		"token":         fmt.Sprintf("token: %q", rightSecret),
		"token and TLS": fmt.Sprintf("token: %q, tls: %s", rightSecret, certs.Settings()),
		"mutual TLS":    "mutual_tls: true, tls: " + certs.Settings(),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tr := newTrial(t, testbed.New(t), "services: {"+settings+"}").run()
			tr.delivers()
			shows(t, tr.Shunt("status"), 0, tr.source)
			shows(t, tr.Shunt("offsets", "show"), 0, tr.source)
		})
	}
}

func TestServiceWithAnotherTokenHoldsTheFlowUntilItIsMended(t *testing.T) {
	t.Parallel()
	settings := fmt.Sprintf("services: {token: \"${TOKEN:-%s}\"}", rightSecret)
	tr := newTrial(t, testbed.New(t), settings)
	publisher := tr.Service(testbed.Publisher)
	publisher.Env = []string{"TOKEN=" + wrongSecret}
	tr.Start()
	tr.process = tr.Service(testbed.Ingest).Process
	tr.isHeld("Publisher/Publish: the token sent is not this service's services.token")

	publisher.Stop()
	publisher.Env = nil
	publisher.Start()
	tr.delivers()
}
