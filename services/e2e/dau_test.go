package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/e2e/dau"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// dailyActiveUsersAreExactThroughKills is a part of TestOpenSearch.
func dailyActiveUsersAreExactThroughKills(t *testing.T, search *testbed.Search) {
	env := testbed.New(t)
	traffic := dau.New(t, env, search, 1)
	database, log := env.Pipeline(dau.Example(t, "database-split", "")), env.Pipeline(dau.Example(t, "log-split", ""))
	visits := env.Pipeline(dau.Example(t, "daily-active-users", search.URL))
	dimensions, splitter := database.StartInOneProcess(), log.StartInOneProcess()
	// The log is another topic, so only this wait makes the lookups run after the dimensions are written.
	database.WaitCaughtUp(traffic.Database)
	dimensions.Stop()
	visits.Start()
	catchUp := func() {
		log.WaitCaughtUp(traffic.Log)
		visits.WaitCaughtUp(traffic.Pages)
	}
	// Each process is killed while records are in flight.
	killAndRestart := func(victim *testbed.Process) {
		traffic.Send(100)
		catchUp()
		traffic.Send(300)
		log.WaitCaughtUp(traffic.Log)
		victim.Kill()
		traffic.Send(100)
		victim.Start()
	}
	for _, replica := range visits.Replicas() {
		killAndRestart(replica.Process)
	}
	killAndRestart(splitter)
	if search.Server != nil {
		killAndRestart(search.Server.Process)
		search.Server.WaitReady()
	}
	catchUp()

	// Kill the router after it has claimed first_seen keys and before their outputs are published.
	publisher := visits.Service(testbed.Publisher)
	claims := func() int64 {
		return env.Redis.HLen(t.Context(), "shunt:seen:first-visits:"+visits.Name+":2026-03-02").Val()
	}
	before := claims()
	publisher.Pause()
	traffic.Send(300)
	testbed.Eventually(t, "new claims", func() error {
		if claims() > before {
			return nil
		}
		publisher.Resume() // In case the stream has ended meanwhile.
		traffic.Send(20)
		return fmt.Errorf("there are still %d", before)
	})
	visits.Service(testbed.Router).Kill()
	publisher.Kill()
	visits.Start()
	catchUp()

	t.Logf("%d documents", traffic.Verify())
	if dead := visits.DeadLetters(); len(dead) > 0 {
		t.Errorf("%d dead letters, such as %v", len(dead), dead[0].Headers)
	}
}

func TestFirstSeenRepeatsNothingAfterRedisIsWiped(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	source := env.CreateTopic("ODS", 2)
	p := env.Pipeline(`
sources: [{topic: "{prefix}ODS", format: json}]
routes: [{name: r, first_seen: {key: "{row.k}", time: row.ts, zone: UTC}, kafka: {topic: "{prefix}DWD"}}]`)
	p.StartInOneProcess()
	var want []string
	// Each iteration repeats all earlier keys, which would look new to an empty Redis.
	for round := range 4 {
		var records []*kgo.Record
		for k := range 50 * (round + 1) {
			value := fmt.Sprintf(`{"k":%d,"round":%d,"ts":1772380800000}`, k, round)
			if records = append(records, &kgo.Record{Topic: source, Partition: int32(k % 2), Value: []byte(value)}); k >= 50*round {
				want = append(want, value)
			}
		}
		if round >= 2 {
			must(t, env.Redis.FlushAll(t.Context()).Err())
		}
		env.Produce(records...)
		p.WaitCaughtUp(source)
	}
	slices.Sort(want)
	if got := sortedValues(env.Read(env.Name + "DWD")); !slices.Equal(got, want) {
		t.Errorf("got %d outputs, want %d: %v", len(got), len(want), got)
	}
	for offset, says := range map[int]string{0: "kafka " + env.Name + "DWD", 25: "first_seen"} {
		expectOutput(t, p.RunShunt("explain", "--at", fmt.Sprint(source, "/1/", offset)), 0, says)
	}
}
