package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/cli/overview"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

func insertInto(database, table, row string) string {
	return fmt.Sprintf(`{"database":%q,"table":%q,"type":"insert","ts":1767225600,"data":%s}`, database, table, row)
}

func wipe(t *testing.T, bed *testbed.Bed) {
	t.Helper()
	must(t, bed.Redis.FlushAll(t.Context()).Err())
}

// awaitRows waits until Redis holds exactly these rows.
func awaitRows(t *testing.T, bed *testbed.Bed, want map[string]string) {
	t.Helper()
	testbed.Eventually(t, "the rows in Redis", func() error {
		got, wrong, example := redisValues(t, bed), 0, ""
		for key, value := range want {
			if !slices.Equal(got[key], []string{value}) {
				wrong, example = wrong+1, fmt.Sprintf("%s is %q, want %s", key, got[key], value)
			}
		}
		if wrong > 0 || len(got) != len(want) {
			return fmt.Errorf("there are %d keys, want %d, and %d are wrong: %s", len(got), len(want), wrong, example)
		}
		return nil
	})
}

func TestATableKeepsItsKeysThroughAWipe(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	// A rebuild reads topics in the order of their names, so the test table then comes first.
	prod, test := bed.CreateTopic("ODS_prod", 1), bed.CreateTopic("ODS_a_test", 1)
	p := bed.Pipeline(`
sources: [{topic_pattern: "{bed}ODS_.*", format: maxwell}]
routes: [{name: users, redis: {key: "DIM:{TABLE}:{pk}"}}]`)
	bed.ProduceValues(prod, insertInto("prod", "user", `{"id":1,"of":"prod"}`))
	run := p.StartAsOne()
	p.WaitCaughtUp(prod)
	bed.ProduceValues(test, insertInto("test", "user", `{"id":1,"of":"test"}`), insertInto("test", "user", `{"id":2,"of":"test"}`))
	p.WaitCaughtUp(test)

	run.Kill()
	wipe(t, bed)
	run.Start()
	p.WaitCaughtUp(prod, test)
	awaitRows(t, bed, map[string]string{"DIM:USER:1": `{"id":1,"of":"prod"}`})
	if dead := letters(t, p); len(dead) != 2 {
		t.Errorf("%d dead letters, want those of the two test rows", len(dead))
	}
}

func TestTableSetsComeBackWholeAfterAWipe(t *testing.T) {
	t.Parallel()
	r := newShopRun(t, 2)
	run, facts := r.StartAsOne(), r.generator.FactTables()
	r.send(300)
	r.WaitCaughtUp(r.source)
	// Edits count, by hand and by command.
	must(t, r.bed.Redis.SAdd(t.Context(), "FACT:TABLES", "by_hand", "removed").Err())
	shows(t, r.Shunt("tables", "remove", "FACT:TABLES", "removed"), 0, "")

	// The operator begins to restore the sets, while records wait.
	run.Kill()
	wipe(t, r.bed)
	r.send(300)
	must(t, r.bed.Redis.SAdd(t.Context(), "FACT:TABLES", facts[0]).Err())
	must(t, r.bed.Redis.SAdd(t.Context(), "DIM:TABLES", r.generator.DimensionTables()[0]).Err())
	run.Start()
	r.verify()
	got := r.bed.Redis.SMembers(t.Context(), "FACT:TABLES").Val()
	if want := slices.Sorted(slices.Values(append(facts, "by_hand"))); !slices.Equal(slices.Sorted(slices.Values(got)), want) {
		t.Errorf("the set has %v, want %v", got, want)
	}

	// A running pipeline needs no help at all.
	wipe(t, r.bed)
	r.send(300)
	r.verify()
}

func TestAddingToADeletedSetBringsBackItsTables(t *testing.T) {
	t.Parallel()
	r := newShopRun(t, 1)
	run := r.StartAsOne()
	r.send(100)
	r.WaitCaughtUp(r.source)
	must(t, r.bed.Redis.Del(t.Context(), "FACT:TABLES").Err())
	r.send(300)
	run.WaitForLog("FACT:TABLES does not exist")
	shows(t, r.Shunt("tables", "add", "FACT:TABLES", r.generator.FactTables()[0]), 0, "")
	r.verify()
}

func TestAPauseSurvivesAWipe(t *testing.T) {
	n := newNumbered(t, 1)
	run := n.StartAsOne()
	n.add(0, 3, 0)
	n.expect(3, 3)
	shows(t, n.Shunt("pause"), 0, "paused and drained")
	since := n.status().PausedSince
	n.add(0, 2, 0)

	wipe(t, n.bed)
	run.WaitForLog("Redis lost its data")
	s := n.await("the pause to be back", func(s overview.Snapshot) bool { return s.State == overview.Paused })
	if facts := len(n.bed.Read(n.bed.Name + "DWD")); facts != 3 || !s.PausedSince.Equal(*since) {
		t.Errorf("%d facts, and paused since %v in place of %v", facts, s.PausedSince, since)
	}

	// A resume counts also when it comes before Redis has the pause back.
	run.Kill()
	wipe(t, n.bed)
	shows(t, n.Shunt("resume"), 0, "no longer paused")
	wipe(t, n.bed)
	run.Start()
	n.expect(5, 5)
}
