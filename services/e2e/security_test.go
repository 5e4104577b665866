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

// Every password and token in these tests contains secretMarker. No log or command output may contain it.
const (
	secretMarker = "hush7hush"
	rightSecret  = "right-" + secretMarker + "@/#:?%"
	wrongSecret  = "wrong-" + secretMarker + "@/#:?%"
)

// oneRecordPipeline is a pipeline with one record to deliver, to both Kafka and Redis.
type oneRecordPipeline struct {
	*testbed.Pipeline
	t      *testing.T
	env    *testbed.Env
	source string
	// process is the process that logs why the flow is held.
	process *testbed.Process
}

func newOneRecordPipeline(t *testing.T, env *testbed.Env, settings string) *oneRecordPipeline {
	p := &oneRecordPipeline{t: t, env: env, source: env.CreateTopic("ODS", 1)}
	env.ProduceValues(p.source, `{"database":"shop","table":"user","type":"insert","data":{"id":1}}`)
	if err := env.Redis.SAdd(t.Context(), "FACT:"+env.Name, "user").Err(); err != nil {
		t.Fatal(err)
	}
	p.Pipeline = env.Pipeline(`
sources: [{topic: "{prefix}ODS", format: maxwell}]
routes:
  - {name: facts, tables_from: "FACT:{prefix}", kafka: {topic: "{prefix}DWD_{TABLE}"}}
  - {name: dimensions, redis: {key: "DIM:{prefix}{TABLE}:{pk}"}}
` + settings)
	return p
}

// start starts `shunt run` with further environment variables, each NAME=VALUE.
func (p *oneRecordPipeline) start(variables ...string) *oneRecordPipeline {
	p.process = testbed.NewProcess(p.t, "run", testbed.Binary(p.t), "run", "-c", p.File)
	p.process.Env = variables
	p.process.Start()
	return p
}

// expectHeld waits for cause to be logged. It checks that the offset has not moved and that the process still runs.
func (p *oneRecordPipeline) expectHeld(cause string) {
	p.t.Helper()
	p.process.WaitForLog(cause)
	if offset := p.env.Redis.HGet(p.t.Context(), p.OffsetsKey(p.source), "0").Val(); offset != "" && offset != "0" {
		p.t.Errorf("the offset moved to %s", offset)
	}
	if !p.process.Running() {
		p.t.Error("the process ended")
	}
	p.expectNoLettersOrLeaks()
}

func (p *oneRecordPipeline) expectDelivered() {
	p.t.Helper()
	p.WaitCaughtUp(p.source)
	if facts := p.env.Read(p.env.Name + "DWD_USER"); len(facts) != 1 {
		p.t.Errorf("%d facts, want 1", len(facts))
	}
	if row := p.env.Redis.Get(p.t.Context(), "DIM:"+p.env.Name+"USER:1").Val(); row != `{"id":1}` {
		p.t.Errorf("Redis holds %q", row)
	}
	p.expectNoLettersOrLeaks()
}

func (p *oneRecordPipeline) expectNoLettersOrLeaks() {
	p.t.Helper()
	if letters := p.DeadLetters(); len(letters) > 0 {
		p.t.Errorf("%d dead letters", len(letters))
	}
	status := p.RunShunt("status")
	said := p.process.Log() + status.Stdout + status.Stderr
	for _, r := range p.Replicas() {
		said += r.Log()
	}
	if strings.Contains(said, secretMarker) {
		p.t.Errorf("a secret leaked:\n%s", said)
	}
}

// matchSecurityDoc returns each match of a pattern in docs/security.md. The tests take their
// ACLs from that page, so they check what users are told.
func matchSecurityDoc(t *testing.T, pattern string) [][]string {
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
			p := newOneRecordPipeline(t, testbed.New(t), "services: {"+settings+"}").start()
			p.expectDelivered()
			expectOutput(t, p.RunShunt("status"), 0, p.source)
			expectOutput(t, p.RunShunt("offsets", "show"), 0, p.source)
		})
	}
}

func TestServiceWithAnotherTokenHoldsTheFlowUntilTheTokenIsFixed(t *testing.T) {
	t.Parallel()
	settings := fmt.Sprintf("services: {token: \"${TOKEN:-%s}\"}", rightSecret)
	p := newOneRecordPipeline(t, testbed.New(t), settings)
	publisher := p.Service(testbed.Publisher)
	publisher.Env = []string{"TOKEN=" + wrongSecret}
	p.Start()
	p.process = p.Service(testbed.Ingest).Process
	p.expectHeld("Publisher/Publish: the token sent is not this service's services.token")

	publisher.Stop()
	publisher.Env = nil
	publisher.Start()
	p.expectDelivered()
}
