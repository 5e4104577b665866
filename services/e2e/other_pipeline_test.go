package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// editedCopy returns a copy of a pipeline's file, with the same ports.
func editedCopy(t *testing.T, p *testbed.Pipeline, oldNew ...string) string {
	text, err := os.ReadFile(p.File)
	must(t, err)
	file := filepath.Join(t.TempDir(), "other.yaml")
	must(t, os.WriteFile(file, []byte(strings.NewReplacer(oldNew...).Replace(string(text))), 0o600))
	return file
}

func TestCommandsOfAnotherPipelineOrGroupAreRefused(t *testing.T) {
	m := newMisconfiguredRun(t, `
kafka: {group: "{prefix}商店"}
sources: [{topic: "{prefix}ODS", format: maxwell}]
routes: [{name: theirs, `+mistake+`kafka: {topic: "{prefix}DWD"}}]`)
	m.env.ProduceValues(m.source, insert("t", `{"id":1}`))
	m.StartInOneProcess()
	m.router = routerv1.NewRouterClient(m.Service(testbed.Router).Dial())
	testbed.Eventually(t, "the letter", func() error {
		if got := m.RunShunt("status"); got.Code != 0 || len(m.DeadLetters()) == 0 {
			return fmt.Errorf("%s%s", got.Stdout, got.Stderr)
		}
		return nil
	})
	m.fixMistake()

	for name, file := range map[string]string{
		`pipeline "crm"`: editedCopy(t, m.Pipeline, "pipeline: "+m.Name, "pipeline: crm"),
		"测试":             editedCopy(t, m.Pipeline, "商店", "测试"),
	} {
		for _, command := range []string{
			"status", "status -o json", "health", "health publisher", "pause", "resume", "offsets show", "offsets show --group mine",
			"offsets seek --to earliest --yes", "dead list", "dead replay --all", "tables list", "tap --route theirs", "explain --at " + m.source + "/0/0",
		} {
			got := testbed.RunShunt(t, append(strings.Fields(command), "-c", file)...)
			got.Stdout = strings.ReplaceAll(got.Stdout, `\"`, `"`)
			expectOutput(t, got, 1, fmt.Sprintf("belongs to pipeline %q", m.Name), name, ".listen")
			if strings.Contains(got.Stdout, m.source) || strings.Contains(got.Stdout, "theirs") {
				t.Errorf("shunt %s shows the other pipeline:\n%s", command, got.Stdout)
			}
		}
	}
	expectOutput(t, m.RunShunt("status"), 0, "is running")
	if listed, err := m.router.ListDeadLetters(t.Context(), &routerv1.ListDeadLettersRequest{}); len(listed.GetLetters()) != 1 {
		t.Errorf("a call that names no pipeline got %v, %v", listed, err)
	}
}

func TestAnIngestDoesNotUseTheServicesOfAnotherPipeline(t *testing.T) {
	const text = `
sources: [{topic: "{prefix}ODS", format: json}]
routes: [{name: all, kafka: {topic: "{prefix}DWD"}}]
`
	for _, service := range []string{testbed.Router, testbed.Keeper, testbed.Publisher} {
		t.Run(service, func(t *testing.T) {
			m := newMisconfiguredRun(t, text)
			m.Service(service).Overrides = "pipeline: crm"
			m.Write(text)
			m.env.ProduceValues(m.source, `{"n":1}`)
			m.Start()
			m.Service(testbed.Ingest).WaitForLog("the " + service + " that answers belongs to pipeline")
			if facts := m.env.Read(m.env.Name + "DWD"); len(facts) > 0 {
				t.Errorf("%d records were delivered", len(facts))
			}
		})
	}
}

func TestAStandAloneKeeperServesOtherGroupsForAnyFile(t *testing.T) {
	t.Parallel()
	p := testbed.New(t).Pipeline("pipeline: reports")
	p.Service(testbed.Keeper).Start()
	_, err := keeperv1.NewOffsetKeeperClient(p.Service(testbed.Keeper).Dial()).Open(t.Context(), &keeperv1.OpenRequest{
		Partitions: []*keeperv1.OpenPartition{{Topic: "clicks", InitialOffset: 41}},
	})
	must(t, err)
	shop := editedCopy(t, p, "pipeline: reports", "pipeline: shop")
	expectOutput(t, p.RunShunt("offsets", "show", "--group", "reports"), 0, "clicks", "41")
	expectOutput(t, testbed.RunShunt(t, "offsets", "show", "--group", "reports", "-c", shop), 0, "clicks", "41")
	expectOutput(t, testbed.RunShunt(t, "offsets", "show", "--group", "shop", "-c", shop), 1, `belongs to pipeline "reports"`)
}
