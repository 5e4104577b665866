package route

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

const chainedRoutes = `
- {name: vip, when: "row.level > 3", mask: {tel: {keep_last: 0}}, kafka: {topic: "vip{OP}"}}
- {name: local, when: "row.local", unless: [vip], kafka: {topic: "local{OP}"}}
- {name: rest, unless: [local], redis: {key: "R:{pk}"}, opensearch: {index: rest}}
- {name: ids, select: {id: row.id}, kafka: {topic: "ids{OP}"}}`

func newBenchWithSearch(t *testing.T, routes string) *bench {
	return newBenchOf(t, "opensearch: {url: 'http://search.invalid'}\n"+preamble+routes)
}

func TestRowWhoseConditionFailsReachesNoUnlessRoute(t *testing.T) {
	b := newBenchWithSearch(t, chainedRoutes)
	const letter = "dead vip EXPRESSION_FAILED without the record"
	for _, local := range []bool{true, false} {
		b.expect(maxwell("d.t", "insert", fmt.Sprintf(`{"id":1,"tel":"SECRET","local":%t}`, local)), `idsI key=1 {"id":1}`, letter)
	}
	// What the waiting routes have stored stays, unless the row has left that key for certain.
	b.expect(maxwell("d.t", "update", `{"id":1,"tel":"SECRET"}`, `{"tel":"1"}`), `idsU key=1 {"id":1}`, letter)
	b.expect(maxwell("d.t", "update", `{"id":2,"tel":"SECRET"}`, `{"id":1}`), "DEL R:1", "DELETE rest/1", `idsU key=2 {"id":2}`, letter)
	b.expect(maxwell("d.t", "delete", `{"id":2,"tel":"SECRET"}`), "DEL R:2", "DELETE rest/2", `idsD key=2 {"id":2}`, letter)
	if unrouted := b.stats.Snapshot().Unrouted; len(unrouted) > 0 {
		t.Errorf("counted as unrouted: %v", unrouted)
	}
}

func TestDeleteWhoseConditionFailsIsALetterOnlyIfARouteWouldMissIt(t *testing.T) {
	const first = `- {name: on, when: "row.on", redis: {key: "A:{pk}"}}` + "\n"
	keyAlone := maxwell("d.t", "delete", `{"id":1}`)
	newBench(t, first+`- {name: off, unless: [on], redis: {key: "B:{pk}"}}`).expect(keyAlone, "DEL A:1", "DEL B:1")
	newBench(t, first+`- {name: off, unless: [on], redis: {key: "B:{pk}"}}
- {name: log, unless: [off], kafka: {topic: log}}`).expect(keyAlone, "DEL A:1", "DEL B:1", "dead on EXPRESSION_FAILED")
}

func TestWaitingRowClaimsNoKeyOfFirstSeen(t *testing.T) {
	b := newBench(t, `
- {name: bots, when: row.bot, kafka: {topic: bots}}
- {name: users, unless: [bots], first_seen: {key: "{row.u}", time: row.ts, zone: UTC}, select: {u: row.u}, kafka: {topic: "users{OP}"}}`)
	got := b.run(event(`{"u":1,"ts":1700000000000}`), event(`{"u":1,"ts":1700000000000,"bot":false}`))
	if diff := cmp.Diff([]string{"dead bots EXPRESSION_FAILED", `usersI nokey {"u":1}`}, got); diff != "" {
		t.Error(diff)
	}
}

func TestExplainAndAnalyzeNameOnlyTheFailedRoute(t *testing.T) {
	in := maxwell("d.t", "insert", `{"id":1,"tel":"SECRET","local":false}`)
	dissect := func(b *bench) (got []string) {
		d, err := b.plan.Analyze(t.Context(), Record{RecordID: RecordID{Source: mark.Partition{Topic: in.topic}}, Value: []byte(in.value)}, b.redis)
		if err != nil {
			t.Fatal(err)
		}
		for _, part := range d.Outputs {
			got = append(got, part.Route)
		}
		for _, verdict := range d.Rows[0] {
			if verdict.Failure != nil {
				got = append(got, verdict.Route+verdict.Failure.Reason)
			}
		}
		return got
	}
	b := newBenchWithSearch(t, chainedRoutes)
	explained, err := b.plan.Explain(t.Context(), in.topic, nil, []byte(in.value), b.redis)
	if err != nil {
		t.Fatal(err)
	}
	for _, r := range explained.Rows[0].Routes[1:3] {
		if r.Reason != "unless" || len(r.Outputs) > 0 || !strings.Contains(r.Detail, `route "vip" failed`) {
			t.Errorf("explain gave %v", r)
		}
	}
	if diff := cmp.Diff([]string{"ids", "vipEXPRESSION_FAILED"}, dissect(b)); diff != "" {
		t.Error(diff)
	}
	mended := newBenchWithSearch(t, strings.Replace(chainedRoutes, "row.level > 3", "has(row.level) && row.level > 3", 1))
	if diff := cmp.Diff([]string{"rest", "rest", "ids"}, dissect(mended)); diff != "" {
		t.Error(diff)
	}
}
