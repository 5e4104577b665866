package e2e

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

func TestALetterStaysOpenUntilItsRouteHasTakenEveryRow(t *testing.T) {
	m := newMisconfiguredRun(t, `
sources: [{topic: "{prefix}ODS", format: canal}]
routes:
  - {name: strict, `+mistake+`kafka: {topic: "{prefix}DWD_STRICT", partitions: 1}}
  - {name: second, when: "row.id == 2", kafka: {topic: "{prefix}DWD_SECOND"}}`)
	rows := []string{`{"id":1}`, `{"id":2}`, `{"id":3}`}
	m.env.ProduceValues(m.source, canalInsert("t", rows[:2]...), canalInsert("t", rows[2]))
	m.start()

	m.editPipeline(mistake, `when: "row.id == 1", `)
	for _, wrote := range []string{"wrote 1 output", "wrote 0 outputs"} {
		expectOutput(t, m.RunShunt("dead", "replay", "--all"), 1, wrote,
			`NOT_TAKEN route "strict" no longer takes 1 of the message's 2 rows, first row 2`, `route "second" would take them now`, "no route would take it now")
	}
	expectOutput(t, m.RunShunt("dead", "list", "--reason", "NOT_TAKEN"), 0, m.source+"/0/0 strict", m.source+"/0/1 strict")
	m.editPipeline(mistake, "", "name: strict", "name: renamed")
	expectOutput(t, m.RunShunt("dead", "replay", "--all"), 1, "UNKNOWN_ROUTE", `route "renamed" would take it now`)

	m.editPipeline(mistake, "")
	expectOutput(t, m.RunShunt("dead", "replay", "--all"), 0, "Replayed 2 letters: wrote 2 outputs")
	expectValues(t, kafkaValues(m.env, byTopic), map[string][]string{"DWD_STRICT": rows, "DWD_SECOND": {rows[1]}})
}

func TestAMessageOfManyRowsIsReplayedWhicheverOfThemFailed(t *testing.T) {
	m := newMisconfiguredRun(t, `
sources: [{topic: "{prefix}ODS", format: canal}]
routes: [{name: r, `+mistake+`kafka: {topic: "{prefix}DWD", partitions: 1}}]`)
	random := rand.New(rand.NewPCG(1, 2))
	var all, valid, failing []string
	for i := range 20_000 {
		if random.IntN(2) == 0 {
			all = append(all, fmt.Sprintf(`{"id":%d,"ok":1}`, i))
			valid = append(valid, all[i])
		} else {
			all = append(all, fmt.Sprintf(`{"id":%d}`, i))
			failing = append(failing, all[i])
		}
	}
	m.env.ProduceValues(m.source, canalInsert("t", all...))
	m.start()
	m.fixMistake()
	expectOutput(t, m.RunShunt("dead", "replay", "--all"), 0, "Replayed 1 letter")
	expectValues(t, kafkaValues(m.env, byTopic), map[string][]string{"DWD": append(valid, failing...)})
}

func TestStoredLettersAreReplayedAsTheirHeadersSay(t *testing.T) {
	m := newMisconfiguredRun(t, `
sources: [{topic: "{prefix}ODS", format: canal, start: latest}]
routes: [{name: r, kafka: {topic: "{prefix}DWD"}, redis: {key: "DIM:T:{pk}"}}, {name: cache, redis: {key: "DIM:C:{pk}"}}]`)
	row := func(id int) string { return fmt.Sprintf(`{"id":%d}`, id) }
	m.env.ProduceValues(m.source, canalInsert("t", row(0)), canalInsert("t", row(1)), canalInsert("t", row(2), row(3)), canalInsert("t", row(4)))
	m.env.CreateTopicNamed("shunt."+m.Name+".dead", 1)
	notes := m.env.CreateTopicNamed("shunt."+m.Name+".replays", 1, "cleanup.policy=compact")
	noID := deadletter.TopicID([16]byte{})
	m.storeLetter(deadletter.Letter{Route: "r", Offset: 0, Omitted: true, TopicID: noID, Group: m.Name, OnlySinks: []string{mark.Redis}})
	m.storeLetter(deadletter.Letter{Route: "r", Offset: 1, Omitted: true, TopicID: noID, Group: "staging"})
	m.storeLetter(deadletter.Letter{Route: "cache", Offset: 2, Omitted: true, TopicID: noID, Rows: "?"})
	replayed := m.storeLetter(deadletter.Letter{Route: "r", Offset: 3, Omitted: true, TopicID: noID})
	// Both replay notes are from before the broker gave topics ids. The note that is older than
	// its letter belongs to an earlier dead letter topic of the same name.
	for id, age := range map[int]time.Duration{3: 0, 2: time.Hour} {
		note := deadletter.Note{}.Record(fmt.Sprint(noID, "/", id))
		note.Topic, note.Timestamp = notes, replayed.Timestamp.Add(-age)
		m.env.Produce(&note)
	}
	m.start()

	listed, err := m.router.ListDeadLetters(t.Context(), &routerv1.ListDeadLettersRequest{})
	if l := listed.GetLetters(); len(l) != 2 || l[0].Id != "2" || l[1].Id != "0" {
		t.Errorf("want letters 2 and 0, got %v (%v)", l, err)
	}
	expectOutput(t, m.RunShunt("dead", "show", "0"), 0, "sinks only redis")
	expectOutput(t, m.RunShunt("dead", "show", "1"), 1, "no dead letter 1")
	expectOutput(t, m.RunShunt("dead", "replay", "1"), 1, "no dead letter 1")
	expectOutput(t, m.RunShunt("dead", "replay", "--all"), 0, "Replayed 2 letters: wrote 3 outputs")
	expectValues(t, redisValues(t, m.env), map[string][]string{"DIM:T:0": {row(0)}, "DIM:C:2": {row(2)}, "DIM:C:3": {row(3)}})
	if facts := m.env.Read(m.env.Name + "DWD"); len(facts) > 0 {
		t.Errorf("Kafka got %d records", len(facts))
	}
}

func TestALetterFromBeforeTopicsHadIDsStillHoldsItsFirstSeenKey(t *testing.T) {
	m := newMisconfiguredRun(t, `
sources: [{topic: "{prefix}ODS", format: json}]
routes: [{name: r, first_seen: {key: "{row.mid}", time: row.ts, zone: UTC}, select: {n: "row.n + 1"}, kafka: {topic: "{prefix}DWD"}}]`)
	event := `{"ts":1767225600000,"mid":"a"}`
	m.env.ProduceValues(m.source, event) // The event claims the key, and then its output fails.
	m.start()
	old := m.storeLetter(deadletter.Letter{Route: "r", Value: []byte(event), TopicID: deadletter.TopicID([16]byte{})})
	m.editPipeline("row.n + 1", "row.mid")
	expectOutput(t, m.RunShunt("dead", "replay", fmt.Sprint(old.Offset)), 0, "wrote 1 output")
}

func TestReplayGivesARowToTheUnlessRouteThatWaitedForIt(t *testing.T) {
	const second = `when: "row.fine == 1", `
	m := newMisconfiguredRun(t, `
sources: [{topic: "{prefix}ODS", format: canal}]
routes:
  - {name: a, `+mistake+`kafka: {topic: "{prefix}DWD_A", partitions: 1}}
  - {name: b, `+second+`kafka: {topic: "{prefix}DWD_B"}}
  - {name: rest, unless: [a, b], first_seen: {key: "{row.mid}", time: "1767225600000", zone: UTC}, kafka: {topic: "{prefix}DWD_REST", partitions: 1}}`)
	rows := []string{
		`{"id":1,"mid":"p","fine":0}`, `{"id":2,"mid":"q","fine":0}`, `{"id":3,"mid":"r","fine":0,"ok":0}`, // a fails on two rows
		`{"id":4,"mid":"s"}`,          // both fail
		`{"id":5,"mid":"r","fine":0}`, // a fails, and the row is a repeat
	}
	m.env.ProduceValues(m.source, canalInsert("t", rows[:3]...), canalInsert("t", rows[3]), canalInsert("t", rows[4]))
	m.start()
	expectValues(t, kafkaValues(m.env, byTopic), map[string][]string{"DWD_REST": {rows[2]}})

	const fixed = `when: "row.id == 1", `
	m.editPipeline(mistake, fixed)
	expectOutput(t, m.RunShunt("dead", "replay", "--all"), 1, "Replayed 2 letters: wrote 2 outputs", `EXPRESSION_FAILED route "b": when`, "2 letters failed again")
	m.editPipeline(mistake, fixed, second, `when: "row.id == 0", `)
	expectOutput(t, m.RunShunt("dead", "replay", "--all"), 0, "Replayed 2 letters: wrote 1 output")

	// A letter without a group is from an older release, which had already given the row to the unless route.
	old := m.storeLetter(deadletter.Letter{Route: "a", Detail: "when: no member ok", Offset: 1, Omitted: true})
	expectOutput(t, m.RunShunt("dead", "replay", fmt.Sprint(old.Offset)), 1, "NOT_TAKEN", `route "rest" would take it now`)
	expectValues(t, kafkaValues(m.env, byTopic), map[string][]string{"DWD_A": {rows[0]}, "DWD_REST": {rows[2], rows[1], rows[3]}})
}
