package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/cli/overview"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// staging returns a second deployment with n's pipeline name and source, but with another
// Redis database and another output topic.
func (n *numberedRun) staging(settings string) *numberedRun {
	env := testbed.Connect(n.t, n.env.Brokers, strings.TrimSuffix(n.env.RedisURL, "0")+"1")
	text := fmt.Sprintf("pipeline: %s\n%s%s", n.Name, settings, strings.Replace(numberedPipeline, "{prefix}ODS", n.source, 1))
	return &numberedRun{t: n.t, env: env, source: n.source, Pipeline: env.Pipeline(text)}
}

func (n *numberedRun) awaitOtherDeployment() {
	n.t.Helper()
	n.awaitStatus("the halt", func(s overview.Snapshot) bool { return s.State == overview.Halted })
	expectOutput(n.t, n.RunShunt("status"), 1, "belongs to another deployment", "set kafka.group to another name", "shunt take-over")
}

func TestASecondDeploymentHaltsBeforeItWrites(t *testing.T) {
	production := newNumberedRun(t, 2)
	run := production.StartInOneProcess()
	production.addRows(0, 3, 0)
	production.expectCounts(3, 3)
	run.Stop()
	production.addRows(1, 4, 0)

	staging := production.staging("")
	expectOutput(t, staging.RunShunt("check", "--watch", "0"), 1, "belongs to another deployment")
	staging.StartInOneProcess()
	staging.awaitOtherDeployment()
	awaitMetrics(t, staging.Pipeline, map[string]float64{"shunt_ingest_held": 1})
	expectOutput(t, staging.RunShunt("pause", "--timeout", "0"), 1, "belongs to another deployment")
	expectOutput(t, staging.RunShunt("dead", "replay", "--all"), 1, "belongs to another deployment")
	if facts, rows := len(staging.env.Read(staging.env.Name+"DWD")), len(redisValues(t, staging.env)); facts+rows > 0 {
		t.Errorf("staging wrote %d facts and %d rows", facts, rows)
	}

	// Staging is still running, and takes no partition from production.
	run.Start()
	production.expectCounts(7, 7)
	expectOutput(t, staging.RunShunt("take-over", "--yes"), 1, "still has an ingest in group")
}

func TestAPipelineOfAnotherNameInTheSameGroupHalts(t *testing.T) {
	production := newNumberedRun(t, 1)
	run := production.StartInOneProcess()
	production.addRows(0, 3, 0)
	production.expectCounts(3, 3)
	run.Stop()
	staging := production.staging("")
	staging.Write(fmt.Sprintf("pipeline: staging\nkafka: {group: %q}\n%s", production.Name, strings.Replace(numberedPipeline, "{prefix}ODS", production.source, 1)))
	staging.StartInOneProcess()
	staging.awaitOtherDeployment()
}

func TestASecondDeploymentRunsUnderAnotherGroup(t *testing.T) {
	production := newNumberedRun(t, 1)
	production.StartInOneProcess()
	production.addRows(0, 3, 0)
	production.expectCounts(3, 3)
	staging := production.staging("kafka: {group: \"{prefix}staging\"}")
	staging.Name = staging.env.Name + "staging" // The name of the offsets hash contains the group.
	staging.StartInOneProcess()
	production.addRows(0, 2, 0)
	staging.expectCounts(5, 5)
	production.expectCounts(5, 5)
}

func TestATakeOverMovesTheGroupAndHaltsTheFormerDeployment(t *testing.T) {
	former := newNumberedRun(t, 1)
	run := former.StartInOneProcess()
	former.addRows(0, 3, 0)
	former.expectCounts(3, 3)
	run.Stop()
	former.addRows(0, 2, 0)

	successor := former.staging("")
	successor.StartInOneProcess()
	successor.awaitOtherDeployment()
	expectOutput(t, successor.RunShunt("take-over"), 2, "add --yes")
	expectOutput(t, successor.RunShunt("take-over", "--yes"), 0, "now belongs to this deployment")
	successor.expectCounts(2, 5)

	run.Start()
	former.awaitOtherDeployment()
	must(t, successor.env.Redis.FlushDB(t.Context()).Err())
	former.addRows(0, 1, 0)
	successor.expectCounts(3, 6)
}

func TestKeysHaveOneOwnerAcrossPipelines(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	start := func(name string) (source string, p *testbed.Pipeline, run *testbed.Process) {
		source, p = env.CreateTopic(name, 1), env.Pipeline(fmt.Sprintf(`
pipeline: "{prefix}%[1]s"
sources: [{topic: "{prefix}%[1]s", format: maxwell}]
routes: [{name: users, redis: {key: "DIM:{TABLE}:{pk}"}}]`, name))
		return source, p, p.StartInOneProcess()
	}
	shopSource, shop, shopRun := start("shop")
	env.ProduceValues(shopSource, insertInto("shop", "user_info", `{"id":1}`), insertInto("shop", "user_info", `{"id":2}`))
	shop.WaitCaughtUp(shopSource)
	crmSource, crm, _ := start("crm")
	env.ProduceValues(crmSource, insertInto("crm", "user_info", `{"id":1,"of":"crm"}`),
		strings.Replace(insertInto("crm", "user_info", `{"id":2}`), "insert", "delete", 1),
		insertInto("shop", "user_info", `{"id":3}`)) // Both pipelines may write the same table.
	crm.WaitCaughtUp(crmSource)
	rows := map[string]string{"DIM:USER_INFO:1": `{"id":1}`, "DIM:USER_INFO:2": `{"id":2}`, "DIM:USER_INFO:3": `{"id":3}`}
	awaitRows(t, env, rows)
	dead := deadLetters(t, crm)
	if len(dead) != 2 || dead[0].Reason != "KEY_CONFLICT" || !strings.Contains(dead[0].Detail, "shop.user_info from group "+shop.Name) {
		t.Fatalf("the dead letters are %+v", dead)
	}

	// The second pipeline doesn't win the keys by being the first to notice a wipe.
	shopRun.Stop()
	wipeRedis(t, env)
	awaitRows(t, env, map[string]string{"DIM:USER_INFO:3": `{"id":3}`})
	shopRun.Start()
	awaitRows(t, env, rows)

	// The commands in the letter release the keys.
	shopRun.Stop()
	_, release, _ := strings.Cut(dead[0].Detail, "run: ")
	for command := range strings.SplitSeq(release, "; ") {
		words := strings.Fields(strings.ReplaceAll(command, "'", ""))
		must(t, env.Redis.HDel(t.Context(), words[2], words[3]).Err())
	}
	expectOutput(t, crm.RunShunt("dead", "replay", "--all"), 0, "Replayed 2 letters")
	awaitRows(t, env, map[string]string{"DIM:USER_INFO:1": `{"id":1,"of":"crm"}`, "DIM:USER_INFO:3": `{"id":3}`})
}
