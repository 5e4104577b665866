package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shunt-cdc/shunt/services/internal/demo/shop"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

const (
	stackSource = "ODS_BASE_DB"
	stackPage   = "http://127.0.0.1:7400"
)

// TestStack runs deploy/compose.yaml as it is. Its steps build on each other.
func TestStack(t *testing.T) {
	if os.Getenv("SHUNT_TEST_STACK") != "stand-ins" {
		t.Skip("needs the Docker engine that `make test-stack` starts")
	}
	t.Setenv("COMPOSE_FILE", filepath.Join(testbed.Root(t), "deploy/compose.yaml"))
	t.Setenv("TRAFFIC_RATE", "200")
	testbed.Patience = 5 * time.Minute
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(compose(t, "--profile", "*", "logs", "--tail", "25"))
		}
		compose(t, "--profile", "*", "down", "--volumes")
	})
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"ComesUp", stackComesUp},
		{"Scales", stackScales},
		{"RestartsWhatIsKilled", stackRestarts},
		{"LosesAndRepeatsNothing", stackKeepsEverything},
		{"RoutesMaxwellsDatabase", stackRoutesStore},
		{"FeedsTheDashboard", stackFeedsDashboard},
		{"IndexesDailyActiveUsers", stackIndexesUsers},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

func stackComesUp(t *testing.T) {
	// Build with the engine first, because Compose's own builder may be too new for the engine.
	// Compose's build then reuses these layers.
	runProgram(t, "docker", "build", "-f", filepath.Join(testbed.Root(t), "deploy/Dockerfile"), testbed.Root(t))
	compose(t, "up", "--build", "--wait")
	connectToStack(t).waitForFlow()
	for i, service := range []string{"ingest", "router", "offset-keeper", "publisher"} {
		address := compose(t, "port", service, fmt.Sprint(7401+i))
		api := "shunt." + strings.ReplaceAll(service, "-", "") + ".v1."
		if listed := runProgram(t, "grpcurl", "-plaintext", address, "list"); !strings.Contains(listed, api) {
			t.Errorf("%s at %s serves %s", service, address, listed)
		}
		if user := inspect(t, compose(t, "ps", "-q", service), ".Config.User"); user != "65532:65532" {
			t.Errorf("%s runs as %q", service, user)
		}
	}
	if stats := runProgram(t, "grpcurl", "-plaintext", compose(t, "port", "router", "7402"), "shunt.router.v1.Router/GetStats"); !strings.Contains(stats, "DWD_ORDER_INFO_I") {
		t.Errorf("the router's stats are %s", stats)
	}
	awaitBody(t, stackPage, "Shunt")
	awaitBody(t, stackPage+"/api/state", `"destination":"DWD_ORDER_INFO_I"`)
	if status := compose(t, "exec", "router", "shunt", "status"); !strings.Contains(status, "is running") {
		t.Errorf("the status is %s", status)
	}
	var model struct {
		Services map[string]struct {
			Ports []struct {
				HostIP string `json:"host_ip"`
			}
		}
	}
	must(t, json.Unmarshal([]byte(compose(t, "--profile", "*", "config", "--format", "json")), &model))
	for name, service := range model.Services {
		for _, port := range service.Ports {
			if port.HostIP != "127.0.0.1" {
				t.Errorf("%s publishes a port on %q", name, port.HostIP)
			}
		}
	}
}

func stackScales(t *testing.T) {
	compose(t, "up", "--wait", "--scale", "ingest=2", "--scale", "router=2", "--scale", "offset-keeper=2", "--scale", "publisher=2")
	for _, index := range []string{"1", "2"} {
		testbed.Eventually(t, "each ingest to own half of the partitions", func() error {
			status := runProgram(t, "grpcurl", "-plaintext", compose(t, "port", "--index", index, "ingest", "7401"), "shunt.ingest.v1.Ingest/GetStatus")
			if strings.Count(status, stackSource) != 2 {
				return errors.New(status)
			}
			return nil
		})
	}
	connectToStack(t).waitForFlow()
	testbed.Eventually(t, "the page to find all eight replicas", func() error {
		state, err := httpBody(stackPage + "/api/state")
		if strings.Count(state, `"error":""`) != 8 || !strings.Contains(state, `"state":"running"`) {
			return errors.Join(err, errors.New(state))
		}
		return nil
	})
}

func stackRestarts(t *testing.T) {
	for _, service := range []string{"publisher", "ingest", "router", "offset-keeper", "redis"} {
		for container := range strings.FieldsSeq(compose(t, "ps", "-q", service)) {
			// Kill the process directly. Docker treats `docker kill` as a deliberate stop, and would not
			// restart the container.
			pid, err := strconv.Atoi(inspect(t, container, ".State.Pid"))
			if err != nil || pid <= 1 {
				t.Fatalf("%s has no process: %v", service, err)
			}
			restarts := inspect(t, container, ".RestartCount")
			must(t, syscall.Kill(pid, syscall.SIGKILL))
			testbed.Eventually(t, service+" to restart", func() error {
				if inspect(t, container, ".RestartCount") == restarts || inspect(t, container, ".State.Status") != "running" {
					return errors.New("it has not")
				}
				return nil
			})
		}
		connectToStack(t).waitForFlow()
	}
}

func stackKeepsEverything(t *testing.T) {
	before := connectToStack(t).env.Read(stackSource)
	compose(t, "down")
	compose(t, "up", "--wait")
	r := connectToStack(t)
	r.waitForFlow()
	compose(t, "stop", "traffic")
	records := r.env.Read(stackSource)
	if len(records) <= len(before) || !records[0].Timestamp.Equal(before[0].Timestamp) {
		t.Fatalf("the source had %d records before the stack went down, and now has %d others", len(before), len(records))
	}
	if log := compose(t, "logs", "offset-keeper"); strings.Contains(log, "cause=rebuild") {
		t.Errorf("Redis did not keep its data:\n%s", log)
	}
	dimensions := shop.New(shop.Options{}).DimensionTables()
	for _, record := range records {
		var change struct {
			Table, Type string
			Data        json.RawMessage
		}
		var row struct{ ID int64 }
		must(t, json.Unmarshal(record.Value, &change))
		must(t, json.Unmarshal(change.Data, &row))
		r.sent = append(r.sent, shop.Message{
			Table: change.Table, Op: change.Type, ID: row.ID, Row: change.Data, Dimension: slices.Contains(dimensions, change.Table),
		})
	}
	r.verify()
	t.Logf("compared the outputs of %d records", len(records))
}

// There is no stand-in image for Maxwell, so the test writes the message that Maxwell would write.
func stackRoutesStore(t *testing.T) {
	r, row := connectToStack(t), `{"id":1,"name":"cast iron teapot","price":45.00}`
	r.env.ProduceValues(stackSource, `{"database":"store","table":"product","type":"update","ts":1,"data":`+row+`,"old":{"price":39.90}}`)
	r.WaitCaughtUp(stackSource)
	if got := compose(t, "exec", "redis", "redis-cli", "GET", "STORE:PRODUCT:1"); got != row {
		t.Errorf("Redis has %q", got)
	}
}

func stackFeedsDashboard(t *testing.T) {
	compose(t, "up", "--wait", "prometheus", "traffic")
	connectToStack(t).env.ProduceValues(stackSource, oddMessages...)
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	variables := strings.NewReplacer("$pipeline", "shop", "$__rate_interval", "1m", "$__range", "30m")
	must(t, json.Unmarshal([]byte(variables.Replace(projectFile(t, "deploy/monitoring/grafana/dashboards/shunt.json"))), &dashboard))
	queries := []string{`ALERTS{alertname="ShuntDeadLetters"}`}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	for _, query := range queries {
		awaitBody(t, "http://127.0.0.1:9090/api/v1/query?query="+url.QueryEscape(query), `"value":`)
	}
}

func stackIndexesUsers(t *testing.T) {
	compose(t, "--profile", "search", "up", "--build", "--wait")
	awaitBody(t, "http://127.0.0.1:9200/gmall_dau_info_all/_search?size=1&q=user_gender:F", `"mid":"mid_`)
}

// connectToStack returns new clients of the stack's Kafka and Redis.
func connectToStack(t *testing.T) *shopRun {
	env := testbed.Connect(t, []string{"127.0.0.1:9092"}, "redis://127.0.0.1:6379/0")
	env.Name = ""
	return &shopRun{t: t, env: env, source: stackSource, Pipeline: env.Pipeline("pipeline: shop")}
}

func awaitBody(t *testing.T, url, text string) {
	t.Helper()
	testbed.Eventually(t, url, func() error {
		body, err := httpBody(url)
		if err == nil && !strings.Contains(body, text) {
			return fmt.Errorf("no %s in %.300s", text, body)
		}
		return err
	})
}

func compose(t *testing.T, args ...string) string {
	t.Helper()
	return runProgram(t, "docker", append([]string{"compose"}, args...)...)
}

func inspect(t *testing.T, container, field string) string {
	t.Helper()
	return runProgram(t, "docker", "inspect", "--format", "{{"+field+"}}", container)
}
