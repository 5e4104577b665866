package e2e

import (
	"slices"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/cli/overview"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

func TestATableKeepsItsKeysThroughAWipe(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	// A rebuild reads topics in the order of their names, so it reads the topic of the database "test" first.
	prod, test := env.CreateTopic("ODS_prod", 1), env.CreateTopic("ODS_a_test", 1)
	p := env.Pipeline(`
sources: [{topic_pattern: "{prefix}ODS_.*", format: maxwell}]
routes: [{name: users, redis: {key: "DIM:{TABLE}:{pk}"}}]`)
	env.ProduceValues(prod, insertInto("prod", "user", `{"id":1,"of":"prod"}`))
	run := p.StartInOneProcess()
	p.WaitCaughtUp(prod)
	env.ProduceValues(test, insertInto("test", "user", `{"id":1,"of":"test"}`), insertInto("test", "user", `{"id":2,"of":"test"}`))
	p.WaitCaughtUp(test)

	run.Kill()
	wipeRedis(t, env)
	run.Start()
	p.WaitCaughtUp(prod, test)
	awaitRows(t, env, map[string]string{"DIM:USER:1": `{"id":1,"of":"prod"}`})
	if dead := deadLetters(t, p); len(dead) != 2 {
		t.Errorf("%d dead letters, want those of the two test rows", len(dead))
	}
}

func TestTableSetsComeBackWholeAfterAWipe(t *testing.T) {
	t.Parallel()
	r := newShopRun(t, 2)
	run, facts := r.StartInOneProcess(), r.generator.FactTables()
	r.send(300)
	r.WaitCaughtUp(r.source)
	// Edits to a set must survive the wipe, whether they are made in Redis or with `shunt tables`.
	must(t, r.env.Redis.SAdd(t.Context(), "FACT:TABLES", "by_hand", "removed").Err())
	expectOutput(t, r.RunShunt("tables", "remove", "FACT:TABLES", "removed"), 0, "")

	// The operator begins to restore the sets, while records wait.
	run.Kill()
	wipeRedis(t, r.env)
	r.send(300)
	must(t, r.env.Redis.SAdd(t.Context(), "FACT:TABLES", facts[0]).Err())
	must(t, r.env.Redis.SAdd(t.Context(), "DIM:TABLES", r.generator.DimensionTables()[0]).Err())
	run.Start()
	r.verify()
	got := r.env.Redis.SMembers(t.Context(), "FACT:TABLES").Val()
	if want := slices.Sorted(slices.Values(append(facts, "by_hand"))); !slices.Equal(slices.Sorted(slices.Values(got)), want) {
		t.Errorf("the set has %v, want %v", got, want)
	}

	// A running pipeline restores the sets without an operator.
	wipeRedis(t, r.env)
	r.send(300)
	r.verify()
}

func TestAddingToADeletedSetBringsBackItsTables(t *testing.T) {
	t.Parallel()
	r := newShopRun(t, 1)
	run := r.StartInOneProcess()
	r.send(100)
	r.WaitCaughtUp(r.source)
	must(t, r.env.Redis.Del(t.Context(), "FACT:TABLES").Err())
	r.send(300)
	run.WaitForLog("FACT:TABLES does not exist")
	expectOutput(t, r.RunShunt("tables", "add", "FACT:TABLES", r.generator.FactTables()[0]), 0, "")
	r.verify()
}

func TestAPauseSurvivesAWipe(t *testing.T) {
	n := newNumberedRun(t, 1)
	run := n.StartInOneProcess()
	n.addRows(0, 3, 0)
	n.expectCounts(3, 3)
	expectOutput(t, n.RunShunt("pause"), 0, "paused and drained")
	since := n.status().PausedSince
	n.addRows(0, 2, 0)

	wipeRedis(t, n.env)
	run.WaitForLog("Redis lost its data")
	s := n.awaitStatus("the pause to be back", func(s overview.Snapshot) bool { return s.State == overview.Paused })
	if facts := len(n.env.Read(n.env.Name + "DWD")); facts != 3 || !s.PausedSince.Equal(*since) {
		t.Errorf("%d facts, and paused since %v in place of %v", facts, s.PausedSince, since)
	}

	// A resume must take effect even if it comes before the pause has been restored to Redis.
	run.Kill()
	wipeRedis(t, n.env)
	expectOutput(t, n.RunShunt("resume"), 0, "no longer paused")
	wipeRedis(t, n.env)
	run.Start()
	n.expectCounts(5, 5)
}
