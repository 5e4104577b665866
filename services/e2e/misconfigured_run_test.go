package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// misconfiguredRun is a pipeline whose file has a mistake, usually one that causes dead
// letters. A test can fix the file while the pipeline runs.
type misconfiguredRun struct {
	*testbed.Pipeline
	t      *testing.T
	env    *testbed.Env
	source string
	text   string
	router routerv1.RouterClient
}

// mistake is a route setting that makes a dead letter of each row without the column ok.
const mistake = `when: "row.ok == 1", `

func newMisconfiguredRun(t *testing.T, text string) *misconfiguredRun {
	t.Parallel()
	env := testbed.New(t)
	return &misconfiguredRun{Pipeline: env.Pipeline(text), t: t, env: env, source: env.CreateTopic("ODS", 2), text: text}
}

// start starts the pipeline, and waits until it has processed all records of its source.
func (m *misconfiguredRun) start() {
	m.StartInOneProcess()
	m.WaitCaughtUp(m.source)
	m.router = routerv1.NewRouterClient(m.Service(testbed.Router).Dial())
}

// fixMistake removes mistake from the file, and waits until the router has reloaded the routes.
func (m *misconfiguredRun) fixMistake() {
	m.Write(strings.ReplaceAll(m.text, mistake, ""))
	testbed.Eventually(m.t, "the fixed routes", func() error {
		stats, err := m.router.GetStats(m.t.Context(), &routerv1.GetStatsRequest{})
		if stats.GetReload().GetGeneration() < 2 {
			return fmt.Errorf("they are %v (%w)", stats.GetReload(), err)
		}
		return nil
	})
}

// editPipeline rewrites the file from its original text, with pairs of old and new strings
// replaced. It waits until the router has reloaded the routes.
func (m *misconfiguredRun) editPipeline(oldNew ...string) {
	generation := func() (uint64, error) {
		stats, err := m.router.GetStats(m.t.Context(), &routerv1.GetStatsRequest{})
		return stats.GetReload().GetGeneration(), err
	}
	before, err := generation()
	must(m.t, err)
	m.Write(strings.NewReplacer(oldNew...).Replace(m.text))
	testbed.Eventually(m.t, "the changed routes", func() error {
		if now, err := generation(); now <= before {
			return fmt.Errorf("they are at generation %d (%w)", now, err)
		}
		return nil
	})
}

// storeLetter writes a dead letter for a record of the source's partition 0 to the dead
// letter topic, as a publisher would.
func (m *misconfiguredRun) storeLetter(l deadletter.Letter) *kgo.Record {
	l.Reason, l.Source = "EXPRESSION_FAILED", mark.Partition{Topic: m.source}
	record := l.Record()
	record.Topic = "shunt." + m.Name + ".dead"
	m.env.Produce(&record)
	return &record
}
