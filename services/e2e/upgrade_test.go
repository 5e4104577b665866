package e2e

import (
	"fmt"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// releases lists the commits that users may have stored state with.
var releases = []string{"894c1d4"}

func TestStateOfEachReleaseOpens(t *testing.T) {
	testbed.NeedReal(t)
	t.Parallel()
	for _, commit := range releases {
		released := testbed.ReleasedBinary(t, commit)
		t.Run(commit+" killed under load", func(t *testing.T) { upgradeUnderLoad(t, released) })
		t.Run(commit+" with every kind of state", func(t *testing.T) { upgradeEveryKindOfState(t, released) })
	}
}

func startReleased(t *testing.T, released string, p *testbed.Pipeline) *testbed.Process {
	run := testbed.NewProcess(t, "released", released, "run", "-c", p.File)
	run.Start()
	return run
}

func upgradeUnderLoad(t *testing.T, released string) {
	r := newShopRun(t, 4)
	old := startReleased(t, released, r.Pipeline)
	var run *testbed.Process
	r.underLoad(func() {
		r.waitForFlow()
		old.Kill()
		run = r.StartInOneProcess()
		r.waitForFlow()
	})
	r.verify()
	if strings.Contains(run.Log(), "rebuilding") {
		t.Error("the upgrade rebuilt Redis")
	}
	wipeRedis(t, r.env)
	r.verify()
}

func upgradeEveryKindOfState(t *testing.T, released string) {
	env, search := testbed.New(t), &testbed.FakeSearch{}
	server := httptest.NewServer(search)
	t.Cleanup(server.Close)
	const text = `
opensearch: {url: %q}
sources: [{topic: "{prefix}ODS", format: maxwell}]
routes:
  - {name: rows, tables: [t], redis: {key: "DIM:T:%s"}, opensearch: {index: t}}
  - {name: visits, tables: [visit], first_seen: {key: "{row.user}", time: row.ts, zone: UTC}, kafka: {topic: "{prefix}DWD"}}`
	source, p := env.CreateTopic("ODS", 1), env.Pipeline(fmt.Sprintf(text, server.URL, "{row.code}"))
	now := time.Now().UnixMilli()
	visit := func(user int) string { return insert("visit", fmt.Sprintf(`{"user":%d,"ts":%d}`, user, now)) }
	old := startReleased(t, released, p)
	oldCommand := func(args ...string) {
		if out, err := exec.Command(released, append(args, "-c", p.File)...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s", args, err, out)
		}
	}
	env.ProduceValues(source, insert("t", `{"id":1,"code":1}`), insert("t", `{"id":2}`), insert("t", `{"id":3}`), visit(1))
	p.WaitCaughtUp(source)
	p.Write(fmt.Sprintf(text, server.URL, "{pk}"))
	old.WaitForLog("routes reloaded")
	oldCommand("dead", "replay", "0")
	oldCommand("pause")
	old.Kill()

	env.ProduceValues(source, insert("t", `{"id":1,"v":"new"}`), insertInto("other", "t", `{"id":1}`), visit(1), visit(2))
	p.StartInOneProcess().WaitForLog("paused=true")
	expectOutput(t, p.RunShunt("offsets", "history", "--skip-commits"), 0, "pause", "start "+source+"/0")
	expectOutput(t, p.RunShunt("resume"), 0, "no longer paused")
	p.WaitCaughtUp(source)
	expectOutput(t, p.RunShunt("dead", "replay", "--reason", "MISSING_KEY"), 0, "Replayed 1 letter")
	expectOutput(t, p.RunShunt("dead", "list"), 0, "KEY_CONFLICT")
	awaitRows(t, env, map[string]string{"DIM:T:1": `{"id":1,"v":"new"}`, "DIM:T:2": `{"id":2}`, "DIM:T:3": `{"id":3}`})
	if diff := cmp.Diff(map[string]string{"t/1": `{"id":1,"v":"new"}`, "t/2": `{"id":2}`, "t/3": `{"id":3}`}, search.Documents("t")); diff != "" {
		t.Errorf("the documents (-want +got):\n%s", diff)
	}
	if visits := len(env.Read(env.Name + "DWD")); visits != 2 {
		t.Errorf("%d first visits of 2 users", visits)
	}
}
