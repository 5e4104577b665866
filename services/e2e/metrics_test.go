package e2e

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// awaitMetrics waits until each series in want has its value. A key is a metric's name with
// an optional label, as in `shunt_router_outputs_total sink="kafka"`. The samples are summed
// over all other labels. awaitMetrics returns each service's metrics page.
func awaitMetrics(t *testing.T, p *testbed.Pipeline, want map[string]float64) (pages []string) {
	t.Helper()
	testbed.Eventually(t, "the metrics", func() (wrong error) {
		pages = nil
		for _, r := range p.Replicas() {
			page, err := httpBody("http://" + r.HTTP + "/metrics")
			if err != nil {
				return err
			}
			pages = append(pages, page)
		}
		for series, value := range want {
			name, label, _ := strings.Cut(series, " ")
			samples := regexp.MustCompile(`(?m)^`+name+`\{.*`+label+`.*\} (\S+)$`).FindAllStringSubmatch(strings.Join(pages, ""), -1)
			var sum float64
			for _, sample := range samples {
				n, _ := strconv.ParseFloat(sample[1], 64)
				sum += n
			}
			if sum != value || len(samples) == 0 {
				wrong = errors.Join(wrong, fmt.Errorf("%s is %v in %d series, not %v", series, sum, len(samples), value))
			}
		}
		return wrong
	})
	return pages
}

// oddMessages are a dead letter, a row that no route takes and a control message.
var oddMessages = []string{`{"broken`, insert("stray_table", `{"id":1}`), `{"database":"shop","table":"t","type":"table-create","ts":1,"sql":"x"}`}

func TestEveryDocumentedMetricExistsAndCountsCorrectly(t *testing.T) {
	t.Parallel()
	r := newShopRun(t, 2)
	// A counter has no series until it counts, so one route repeats a row and misses a lookup.
	r.Write(shopPipeline + `  - name: visits
    tables: [visit]
    first_seen: {key: "{row.id}", time: row.ts, zone: UTC}
    lookup: {user: "NOBODY:{row.id}"}
    add: {name: user.name}
    kafka: {topic: "{prefix}VISITS"}`)
	r.Start()
	r.send(500)
	visit := insert("visit", `{"id":1,"ts":1772380800000}`)
	r.env.ProduceValues(r.source, visit, visit)
	r.env.ProduceValues(r.source, oddMessages...)
	var dimensions float64
	for _, m := range r.sent {
		if m.Dimension {
			dimensions++
		}
	}
	pages := awaitMetrics(t, r.Pipeline, map[string]float64{
		`shunt_router_records_total`:                   505,
		`shunt_router_repeats_total route="visits"`:    1,
		`shunt_router_lookup_misses_total`:             1,
		`shunt_router_outputs_total sink="redis"`:      dimensions,
		`shunt_router_outputs_total route="facts"`:     500 - dimensions,
		`shunt_router_unrouted_rows_total`:             1,
		`shunt_router_control_messages_total`:          1,
		`shunt_router_dead_letters_total`:              1,
		`shunt_publisher_dead_letters_total`:           1,
		`shunt_publisher_streams`:                      1,
		`shunt_keeper_moves_total cause="start"`:       2,
		`shunt_keeper_moves_total cause="rebuild"`:     0,
		`shunt_ingest_offset`:                          505,
		`shunt_ingest_lag_records`:                     0,
		`shunt_ingest_lag_seconds`:                     0,
		`shunt_ingest_held`:                            0,
		`shunt_service_info pipeline="` + r.Name + `"`: 4,
	})
	for _, page := range pages {
		problems, err := promlint.New(strings.NewReader(page)).Lint()
		if err != nil || len(problems) > 0 {
			t.Errorf("against the conventions: %v %v", problems, err)
		}
		if table := regexp.MustCompile(`(?i).*(stray_table|order_info|user_info).*`).FindString(page); table != "" {
			t.Errorf("a label comes from the records: %s", table)
		}
	}

	all, manual := strings.Join(pages, ""), projectFile(t, "docs/metrics.md")
	for _, file := range []string{"deploy/monitoring/alerts.yaml", "deploy/monitoring/grafana/dashboards/shunt.json", "docs/metrics.md"} {
		names := regexp.MustCompile(`\b(shunt|process|go)_\w+`).FindAllString(projectFile(t, file), -1)
		if len(names) == 0 {
			t.Errorf("%s names no metric", file)
		}
		for _, name := range names {
			if !regexp.MustCompile(`(?m)^` + name + `(_bucket)?[{ ]`).MatchString(all) {
				t.Errorf("%s names %s, which no service has", file, name)
			}
		}
	}
	// Also search the source code, to find counters that have no series in this run.
	for _, service := range testbed.Services {
		all += projectFile(t, "services/"+service+"/metrics.go")
	}
	for _, declared := range regexp.MustCompile(`(?:# TYPE |")(shunt_\w+)`).FindAllStringSubmatch(all, -1) {
		if !strings.Contains(manual, "`"+declared[1]+"`") {
			t.Errorf("docs/metrics.md lacks %s", declared[1])
		}
	}
}

func TestMetricsShowHeldFlowRebuildsAndHalts(t *testing.T) {
	t.Parallel()
	r := newShopRun(t, 1)
	r.Start()
	r.send(100)
	r.WaitCaughtUp(r.source)

	// Deleting the mark starts a rebuild of Redis. Deleting the table sets holds that rebuild.
	must(t, r.env.Redis.Del(t.Context(), "shunt:mark:"+r.source+":0:"+r.Name, "FACT:TABLES", "DIM:TABLES").Err())
	awaitMetrics(t, r.Pipeline, map[string]float64{"shunt_ingest_held": 1, "shunt_ingest_lag_records": 100, `shunt_keeper_moves_total cause="rebuild"`: 1})
	must(t, r.env.Redis.SAdd(t.Context(), "FACT:TABLES", "any").Err())
	must(t, r.env.Redis.SAdd(t.Context(), "DIM:TABLES", "any").Err())
	awaitMetrics(t, r.Pipeline, map[string]float64{"shunt_ingest_held": 0, "shunt_ingest_lag_records": 0, "shunt_ingest_halted": 0})

	r.WaitCaughtUp(r.source)
	must(t, r.env.Redis.HSet(t.Context(), r.OffsetsKey(r.source), "0", "5000").Err())
	pages := awaitMetrics(t, r.Pipeline, map[string]float64{"shunt_ingest_halted": 1})
	if strings.Contains(strings.Join(pages, ""), "shunt_ingest_lag_records{") {
		t.Error("an offset past the end has no lag, but one is reported")
	}
}

func TestProfilingIsOptInAndHealthIsPerService(t *testing.T) {
	t.Parallel()
	p := testbed.New(t).Pipeline(shopPipeline + "services: {router: {pprof: true}}")
	router, keeper := p.Service(testbed.Router), p.Service(testbed.Keeper)
	for _, r := range []*testbed.Replica{router, keeper} {
		r.Start()
		r.WaitForLog("serving metrics")
		r.Dial()
	}
	_, err := httpBody("http://" + router.HTTP + "/debug/pprof/heap")
	must(t, err)
	expectOutput(t, p.RunShunt("health", "--url", "http://"+keeper.HTTP+"/debug/pprof/heap"), 1, "404")
	expectOutput(t, p.RunShunt("health", "--url", "http://"+keeper.HTTP+"/healthz"), 0, "")
	expectOutput(t, p.RunShunt("health", "router"), 0, "")
	expectOutput(t, p.RunShunt("health"), 1, "no ingest answers")
	expectOutput(t, p.RunShunt("health", "rooter"), 2, "rooter")
}

func TestAlertsFireWhenTheyShould(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("promtool"); err != nil {
		t.Skip("needs promtool, which Debian has in the package prometheus")
	}
	out, err := exec.Command("promtool", "test", "rules", filepath.Join(testbed.Root(t), "deploy/monitoring/alerts_test.yaml")).CombinedOutput()
	if err != nil {
		t.Errorf("%v: %s", err, out)
	}
}
