package e2e

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// change replaces parts of the pipeline's first text, and waits until the router runs the new routes.
func (m *mending) change(oldNew ...string) {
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

// store puts a letter for a record of the source's partition 0 into the topic, as a publisher would.
func (m *mending) store(l deadletter.Letter) *kgo.Record {
	l.Reason, l.Source = "EXPRESSION_FAILED", mark.Partition{Topic: m.source}
	record := l.Record()
	record.Topic = "shunt." + m.Name + ".dead"
	m.bed.Produce(&record)
	return &record
}

func TestALetterStaysOpenUntilItsRouteHasTakenEveryRow(t *testing.T) {
	m := newMending(t, `
sources: [{topic: "{bed}ODS", format: canal}]
routes:
  - {name: strict, `+mistake+`kafka: {topic: "{bed}DWD_STRICT", partitions: 1}}
  - {name: second, when: "row.id == 2", kafka: {topic: "{bed}DWD_SECOND"}}`)
	rows := []string{`{"id":1}`, `{"id":2}`, `{"id":3}`}
	m.bed.ProduceValues(m.source, canal("t", rows[:2]...), canal("t", rows[2]))
	m.start()

	m.change(mistake, `when: "row.id == 1", `)
	for _, wrote := range []string{"wrote 1 output", "wrote 0 outputs"} {
		shows(t, m.Shunt("dead", "replay", "--all"), 1, wrote,
			`NOT_TAKEN route "strict" no longer takes 1 of the message's 2 rows, first row 2`, `route "second" would take them now`, "no route would take it now")
	}
	shows(t, m.Shunt("dead", "list", "--reason", "NOT_TAKEN"), 0, m.source+"/0/0 strict", m.source+"/0/1 strict")
	m.change(mistake, "", "name: strict", "name: renamed")
	shows(t, m.Shunt("dead", "replay", "--all"), 1, "UNKNOWN_ROUTE", `route "renamed" would take it now`)

	m.change(mistake, "")
	shows(t, m.Shunt("dead", "replay", "--all"), 0, "Replayed 2 letters: wrote 2 outputs")
	sameValues(t, kafkaValues(m.bed, byTopic), map[string][]string{"DWD_STRICT": rows, "DWD_SECOND": {rows[1]}})
}

func TestAMessageOfManyRowsIsReplayedWhicheverOfThemFailed(t *testing.T) {
	m := newMending(t, `
sources: [{topic: "{bed}ODS", format: canal}]
routes: [{name: r, `+mistake+`kafka: {topic: "{bed}DWD", partitions: 1}}]`)
	random := rand.New(rand.NewPCG(1, 2))
	var all, sound, failing []string
	for i := range 20_000 {
		if random.IntN(2) == 0 {
			all = append(all, fmt.Sprintf(`{"id":%d,"ok":1}`, i))
			sound = append(sound, all[i])
		} else {
			all = append(all, fmt.Sprintf(`{"id":%d}`, i))
			failing = append(failing, all[i])
		}
	}
	m.bed.ProduceValues(m.source, canal("t", all...))
	m.start()
	m.mend()
	shows(t, m.Shunt("dead", "replay", "--all"), 0, "Replayed 1 letter")
	sameValues(t, kafkaValues(m.bed, byTopic), map[string][]string{"DWD": append(sound, failing...)})
}

func TestStoredLettersAreReplayedAsTheirHeadersSay(t *testing.T) {
	m := newMending(t, `
sources: [{topic: "{bed}ODS", format: canal, start: latest}]
routes: [{name: r, kafka: {topic: "{bed}DWD"}, redis: {key: "DIM:T:{pk}"}}, {name: cache, redis: {key: "DIM:C:{pk}"}}]`)
	row := func(id int) string { return fmt.Sprintf(`{"id":%d}`, id) }
	m.bed.ProduceValues(m.source, canal("t", row(0)), canal("t", row(1)), canal("t", row(2), row(3)), canal("t", row(4)))
	m.bed.CreateTopicNamed("shunt."+m.Name+".dead", 1)
	notes := m.bed.CreateTopicNamed("shunt."+m.Name+".replays", 1, "cleanup.policy=compact")
	noID := deadletter.TopicID([16]byte{})
	m.store(deadletter.Letter{Route: "r", Offset: 0, Omitted: true, TopicID: noID, Group: m.Name, OnlySinks: []string{mark.Redis}})
	m.store(deadletter.Letter{Route: "r", Offset: 1, Omitted: true, TopicID: noID, Group: "staging"})
	m.store(deadletter.Letter{Route: "cache", Offset: 2, Omitted: true, TopicID: noID, Rows: "?"})
	replayed := m.store(deadletter.Letter{Route: "r", Offset: 3, Omitted: true, TopicID: noID})
	// Both notes are from before the broker gave ids. The one that is older than its letter was for an earlier topic.
	for id, age := range map[int]time.Duration{3: 0, 2: time.Hour} {
		note := deadletter.Note{}.Record(fmt.Sprint(noID, "/", id))
		note.Topic, note.Timestamp = notes, replayed.Timestamp.Add(-age)
		m.bed.Produce(&note)
	}
	m.start()

	listed, err := m.router.ListDeadLetters(t.Context(), &routerv1.ListDeadLettersRequest{})
	if l := listed.GetLetters(); len(l) != 2 || l[0].Id != "2" || l[1].Id != "0" {
		t.Errorf("want letters 2 and 0, got %v (%v)", l, err)
	}
	shows(t, m.Shunt("dead", "show", "0"), 0, "sinks only redis")
	shows(t, m.Shunt("dead", "show", "1"), 1, "no dead letter 1")
	shows(t, m.Shunt("dead", "replay", "1"), 1, "no dead letter 1")
	shows(t, m.Shunt("dead", "replay", "--all"), 0, "Replayed 2 letters: wrote 3 outputs")
	sameValues(t, redisValues(t, m.bed), map[string][]string{"DIM:T:0": {row(0)}, "DIM:C:2": {row(2)}, "DIM:C:3": {row(3)}})
	if facts := m.bed.Read(m.bed.Name + "DWD"); len(facts) > 0 {
		t.Errorf("Kafka got %d records", len(facts))
	}
}

func TestALetterFromBeforeTopicsHadIDsStillHoldsItsFirstSeenKey(t *testing.T) {
	m := newMending(t, `
sources: [{topic: "{bed}ODS", format: json}]
routes: [{name: r, first_seen: {key: "{row.mid}", time: row.ts, zone: UTC}, select: {n: "row.n + 1"}, kafka: {topic: "{bed}DWD"}}]`)
	event := `{"ts":1767225600000,"mid":"a"}`
	m.bed.ProduceValues(m.source, event) // It takes the key, and then its output fails.
	m.start()
	old := m.store(deadletter.Letter{Route: "r", Value: []byte(event), TopicID: deadletter.TopicID([16]byte{})})
	m.change("row.n + 1", "row.mid")
	shows(t, m.Shunt("dead", "replay", fmt.Sprint(old.Offset)), 0, "wrote 1 output")
}

func TestReplayGivesARowToTheUnlessRouteThatWaitedForIt(t *testing.T) {
	const second = `when: "row.fine == 1", `
	m := newMending(t, `
sources: [{topic: "{bed}ODS", format: canal}]
routes:
  - {name: a, `+mistake+`kafka: {topic: "{bed}DWD_A", partitions: 1}}
  - {name: b, `+second+`kafka: {topic: "{bed}DWD_B"}}
  - {name: rest, unless: [a, b], first_seen: {key: "{row.mid}", time: "1767225600000", zone: UTC}, kafka: {topic: "{bed}DWD_REST", partitions: 1}}`)
	rows := []string{
		`{"id":1,"mid":"p","fine":0}`, `{"id":2,"mid":"q","fine":0}`, `{"id":3,"mid":"r","fine":0,"ok":0}`, // a fails on two rows
		`{"id":4,"mid":"s"}`,          // both fail
		`{"id":5,"mid":"r","fine":0}`, // a fails, and the row is a repeat
	}
	m.bed.ProduceValues(m.source, canal("t", rows[:3]...), canal("t", rows[3]), canal("t", rows[4]))
	m.start()
	sameValues(t, kafkaValues(m.bed, byTopic), map[string][]string{"DWD_REST": {rows[2]}})

	const mended = `when: "row.id == 1", `
	m.change(mistake, mended)
	shows(t, m.Shunt("dead", "replay", "--all"), 1, "Replayed 2 letters: wrote 2 outputs", `EXPRESSION_FAILED route "b": when`, "2 letters failed again")
	m.change(mistake, mended, second, `when: "row.id == 0", `)
	shows(t, m.Shunt("dead", "replay", "--all"), 0, "Replayed 2 letters: wrote 1 output")

	// A letter without a group is from a release that had passed the row on.
	old := m.store(deadletter.Letter{Route: "a", Detail: "when: no member ok", Offset: 1, Omitted: true})
	shows(t, m.Shunt("dead", "replay", fmt.Sprint(old.Offset)), 1, "NOT_TAKEN", `route "rest" would take it now`)
	sameValues(t, kafkaValues(m.bed, byTopic), map[string][]string{"DWD_A": {rows[0]}, "DWD_REST": {rows[2], rows[1], rows[3]}})
}
