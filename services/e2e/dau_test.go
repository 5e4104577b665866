package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/e2e/dau"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

func dailyActiveUsersAreExactThroughKills(t *testing.T, search *testbed.Search) {
	bed := testbed.New(t)
	chain := dau.New(t, bed, search, 1)
	database, log := bed.Pipeline(dau.Example(t, "database-split", "")), bed.Pipeline(dau.Example(t, "log-split", ""))
	visits := bed.Pipeline(dau.Example(t, "daily-active-users", search.URL))
	dimensions, splitter := database.StartAsOne(), log.StartAsOne()
	database.WaitCaughtUp(chain.Database) // The log is another topic, so nothing else puts it after the dimensions.
	dimensions.Stop()
	visits.Start()
	catchUp := func() {
		log.WaitCaughtUp(chain.Log)
		visits.WaitCaughtUp(chain.Pages)
	}
	// Each victim dies with records on their way.
	strike := func(victim *testbed.Process) {
		chain.Send(100)
		catchUp()
		chain.Send(300)
		log.WaitCaughtUp(chain.Log)
		victim.Kill()
		chain.Send(100)
		victim.Start()
	}
	for _, replica := range visits.Replicas() {
		strike(replica.Process)
	}
	strike(splitter)
	if search.Server != nil {
		strike(search.Server.Process)
		search.Server.WaitReady()
	}
	catchUp()

	// The router dies for certain between claiming keys and their publishing.
	publisher := visits.Service(testbed.Publisher)
	claims := func() int64 {
		return bed.Redis.HLen(t.Context(), "shunt:seen:first-visits:"+visits.Name+":2026-03-02").Val()
	}
	before := claims()
	publisher.Pause()
	chain.Send(300)
	testbed.Eventually(t, "new claims", func() error {
		if claims() > before {
			return nil
		}
		publisher.Resume() // In case the stream has ended meanwhile.
		chain.Send(20)
		return fmt.Errorf("there are still %d", before)
	})
	visits.Service(testbed.Router).Kill()
	publisher.Kill()
	visits.Start()
	catchUp()

	t.Logf("%d documents", chain.Verify())
	if dead := visits.DeadLetters(); len(dead) > 0 {
		t.Errorf("%d dead letters, such as %v", len(dead), dead[0].Headers)
	}
}

func TestFirstSeenRepeatsNothingAfterRedisIsWiped(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	source := bed.CreateTopic("ODS", 2)
	p := bed.Pipeline(`
sources: [{topic: "{bed}ODS", format: json}]
routes: [{name: r, first_seen: {key: "{row.k}", time: row.ts, zone: UTC}, kafka: {topic: "{bed}DWD"}}]`)
	p.StartAsOne()
	var want []string
	// Each round repeats all earlier keys, which an empty Redis would take for new.
	for round := range 4 {
		var records []*kgo.Record
		for k := range 50 * (round + 1) {
			value := fmt.Sprintf(`{"k":%d,"round":%d,"ts":1772380800000}`, k, round)
			if records = append(records, &kgo.Record{Topic: source, Partition: int32(k % 2), Value: []byte(value)}); k >= 50*round {
				want = append(want, value)
			}
		}
		if round >= 2 {
			must(t, bed.Redis.FlushAll(t.Context()).Err())
		}
		bed.Produce(records...)
		p.WaitCaughtUp(source)
	}
	slices.Sort(want)
	if got := sortedValues(bed.Read(bed.Name + "DWD")); !slices.Equal(got, want) {
		t.Errorf("got %d outputs, want %d: %v", len(got), len(want), got)
	}
	for offset, says := range map[int]string{0: "kafka " + bed.Name + "DWD", 25: "first_seen"} {
		shows(t, p.Shunt("explain", "--at", fmt.Sprint(source, "/1/", offset)), 0, says)
	}
}
