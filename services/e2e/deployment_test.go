package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/cli/overview"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// staging is a second deployment with n's name and source, another Redis database and another output topic.
func (n *numbered) staging(settings string) *numbered {
	bed := testbed.On(n.t, n.bed.Brokers, strings.TrimSuffix(n.bed.RedisURL, "0")+"1")
	text := fmt.Sprintf("pipeline: %s\n%s%s", n.Name, settings, strings.Replace(numberedPipeline, "{bed}ODS", n.source, 1))
	return &numbered{t: n.t, bed: bed, source: n.source, Pipeline: bed.Pipeline(text)}
}

func (n *numbered) awaitOtherDeployment() {
	n.t.Helper()
	n.await("the halt", func(s overview.Snapshot) bool { return s.State == overview.Halted })
	shows(n.t, n.Shunt("status"), 1, "belongs to another deployment", "set kafka.group to another name", "shunt take-over")
}

func TestASecondDeploymentHaltsBeforeItWrites(t *testing.T) {
	production := newNumbered(t, 2)
	run := production.StartAsOne()
	production.add(0, 3, 0)
	production.expect(3, 3)
	run.Stop()
	production.add(1, 4, 0)

	staging := production.staging("")
	shows(t, staging.Shunt("check", "--watch", "0"), 1, "belongs to another deployment")
	staging.StartAsOne()
	staging.awaitOtherDeployment()
	awaitMetrics(t, staging.Pipeline, map[string]float64{"shunt_ingest_held": 1})
	shows(t, staging.Shunt("pause", "--timeout", "0"), 1, "belongs to another deployment")
	shows(t, staging.Shunt("dead", "replay", "--all"), 1, "belongs to another deployment")
	if facts, rows := len(staging.bed.Read(staging.bed.Name+"DWD")), len(redisValues(t, staging.bed)); facts+rows > 0 {
		t.Errorf("staging wrote %d facts and %d rows", facts, rows)
	}

	// Staging is still running, and takes no partition from production.
	run.Start()
	production.expect(7, 7)
	shows(t, staging.Shunt("take-over", "--yes"), 1, "still has an ingest in group")
}

func TestAPipelineOfAnotherNameInTheSameGroupHalts(t *testing.T) {
	production := newNumbered(t, 1)
	run := production.StartAsOne()
	production.add(0, 3, 0)
	production.expect(3, 3)
	run.Stop()
	staging := production.staging("")
	staging.Write(fmt.Sprintf("pipeline: staging\nkafka: {group: %q}\n%s", production.Name, strings.Replace(numberedPipeline, "{bed}ODS", production.source, 1)))
	staging.StartAsOne()
	staging.awaitOtherDeployment()
}

func TestASecondDeploymentRunsUnderAnotherGroup(t *testing.T) {
	production := newNumbered(t, 1)
	production.StartAsOne()
	production.add(0, 3, 0)
	production.expect(3, 3)
	staging := production.staging("kafka: {group: \"{bed}staging\"}")
	staging.Name = staging.bed.Name + "staging" // For the name of the offsets hash.
	staging.StartAsOne()
	production.add(0, 2, 0)
	staging.expect(5, 5)
	production.expect(5, 5)
}

func TestATakeOverMovesTheGroupAndHaltsTheFormerDeployment(t *testing.T) {
	former := newNumbered(t, 1)
	run := former.StartAsOne()
	former.add(0, 3, 0)
	former.expect(3, 3)
	run.Stop()
	former.add(0, 2, 0)

	successor := former.staging("")
	successor.StartAsOne()
	successor.awaitOtherDeployment()
	shows(t, successor.Shunt("take-over"), 2, "add --yes")
	shows(t, successor.Shunt("take-over", "--yes"), 0, "now belongs to this deployment")
	successor.expect(2, 5)

	run.Start()
	former.awaitOtherDeployment()
	must(t, successor.bed.Redis.FlushDB(t.Context()).Err())
	former.add(0, 1, 0)
	successor.expect(3, 6)
}

func TestKeysHaveOneOwnerAcrossPipelines(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	start := func(name string) (source string, p *testbed.Pipeline, run *testbed.Process) {
		source, p = bed.CreateTopic(name, 1), bed.Pipeline(fmt.Sprintf(`
pipeline: "{bed}%[1]s"
sources: [{topic: "{bed}%[1]s", format: maxwell}]
routes: [{name: users, redis: {key: "DIM:{TABLE}:{pk}"}}]`, name))
		return source, p, p.StartAsOne()
	}
	shopSource, shop, shopRun := start("shop")
	bed.ProduceValues(shopSource, insertInto("shop", "user_info", `{"id":1}`), insertInto("shop", "user_info", `{"id":2}`))
	shop.WaitCaughtUp(shopSource)
	crmSource, crm, _ := start("crm")
	bed.ProduceValues(crmSource, insertInto("crm", "user_info", `{"id":1,"of":"crm"}`),
		strings.Replace(insertInto("crm", "user_info", `{"id":2}`), "insert", "delete", 1),
		insertInto("shop", "user_info", `{"id":3}`)) // The same table may come through both.
	crm.WaitCaughtUp(crmSource)
	rows := map[string]string{"DIM:USER_INFO:1": `{"id":1}`, "DIM:USER_INFO:2": `{"id":2}`, "DIM:USER_INFO:3": `{"id":3}`}
	awaitRows(t, bed, rows)
	dead := letters(t, crm)
	if len(dead) != 2 || dead[0].Reason != "KEY_CONFLICT" || !strings.Contains(dead[0].Detail, "shop.user_info from group "+shop.Name) {
		t.Fatalf("the dead letters are %+v", dead)
	}

	// The second pipeline doesn't win the keys by being the first to notice a wipe.
	shopRun.Stop()
	wipe(t, bed)
	awaitRows(t, bed, map[string]string{"DIM:USER_INFO:3": `{"id":3}`})
	shopRun.Start()
	awaitRows(t, bed, rows)

	// The commands in the letter release the keys.
	shopRun.Stop()
	_, release, _ := strings.Cut(dead[0].Detail, "run: ")
	for command := range strings.SplitSeq(release, "; ") {
		words := strings.Fields(strings.ReplaceAll(command, "'", ""))
		must(t, bed.Redis.HDel(t.Context(), words[2], words[3]).Err())
	}
	shows(t, crm.Shunt("dead", "replay", "--all"), 0, "Replayed 2 letters")
	awaitRows(t, bed, map[string]string{"DIM:USER_INFO:1": `{"id":1,"of":"crm"}`, "DIM:USER_INFO:3": `{"id":3}`})
}
