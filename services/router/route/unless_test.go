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

func TestUnlessTakesWhatOthersLeave(t *testing.T) {
	h := newHarness(t, `
- {name: big, when: "row.n > 10", kafka: {topic: "big_{OP}"}}
- {name: rest, unless: [big], kafka: {topic: "rest_{OP}"}}`)
	h.expect(event(`{"n":11}`), `big_I nokey {"n":11}`)
	h.expect(event(`{"n":null}`), `rest_I nokey {"n":null}`)
	h.expect(event(`{}`), "dead big EXPRESSION_FAILED")
	h.expectDetail(`when: "n" is absent`)
	h.expect(canal("INSERT", "null", `[{"n":"9"},{"n":"100"}]`, "null"), `rest_I nokey {"n":"9"}`, `big_I nokey {"n":"100"}`)
}

func TestRowWhoseConditionFailsReachesNoUnlessRoute(t *testing.T) {
	h := newHarnessWithSearch(t, chainedRoutes)
	const letter = "dead vip EXPRESSION_FAILED without the record"
	for _, local := range []bool{true, false} {
		h.expect(maxwell("d.t", "insert", fmt.Sprintf(`{"id":1,"tel":"SECRET","local":%t}`, local)), `idsI key=1 {"id":1}`, letter)
	}
	// The blocked routes keep their stored rows. A key is removed only if the row certainly no longer has that key.
	h.expect(maxwell("d.t", "update", `{"id":1,"tel":"SECRET"}`, `{"tel":"1"}`), `idsU key=1 {"id":1}`, letter)
	h.expect(maxwell("d.t", "update", `{"id":2,"tel":"SECRET"}`, `{"id":1}`), "DEL R:1", "DELETE rest/1", `idsU key=2 {"id":2}`, letter)
	h.expect(maxwell("d.t", "delete", `{"id":2,"tel":"SECRET"}`), "DEL R:2", "DELETE rest/2", `idsD key=2 {"id":2}`, letter)
	if unrouted := h.stats.Snapshot().Unrouted; len(unrouted) > 0 {
		t.Errorf("counted as unrouted: %v", unrouted)
	}
}

func TestDeleteWhoseConditionFailsIsALetterOnlyIfARouteWouldMissIt(t *testing.T) {
	const first = `- {name: on, when: "row.on", redis: {key: "A:{pk}"}}` + "\n"
	keyAlone := maxwell("d.t", "delete", `{"id":1}`)
	newHarness(t, first+`- {name: off, unless: [on], redis: {key: "B:{pk}"}}`).expect(keyAlone, "DEL A:1", "DEL B:1")
	newHarness(t, first+`- {name: off, unless: [on], redis: {key: "B:{pk}"}}
- {name: log, unless: [off], kafka: {topic: log}}`).expect(keyAlone, "DEL A:1", "DEL B:1", "dead on EXPRESSION_FAILED")
}

func TestRowBlockedByAFailedConditionClaimsNoKeyOfFirstSeen(t *testing.T) {
	h := newHarness(t, `
- {name: bots, when: row.bot, kafka: {topic: bots}}
- {name: users, unless: [bots], first_seen: {key: "{row.u}", time: row.ts, zone: UTC}, select: {u: row.u}, kafka: {topic: "users{OP}"}}`)
	got := h.run(event(`{"u":1,"ts":1700000000000}`), event(`{"u":1,"ts":1700000000000,"bot":false}`))
	if diff := cmp.Diff([]string{"dead bots EXPRESSION_FAILED", `usersI nokey {"u":1}`}, got); diff != "" {
		t.Error(diff)
	}
}

func TestExplainAndAnalyzeNameOnlyTheFailedRoute(t *testing.T) {
	in := maxwell("d.t", "insert", `{"id":1,"tel":"SECRET","local":false}`)
	analyze := func(h *harness) (got []string) {
		d, err := h.plan.Analyze(t.Context(), Record{Source: mark.Partition{Topic: in.topic}, Value: []byte(in.value)}, h.state)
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
	h := newHarnessWithSearch(t, chainedRoutes)
	explained, err := h.plan.Explain(t.Context(), in.topic, nil, []byte(in.value), h.state)
	if err != nil {
		t.Fatal(err)
	}
	for _, r := range explained.Rows[0].Routes[1:3] {
		if r.Reason != "unless" || len(r.Outputs) > 0 || !strings.Contains(r.Detail, `route "vip" failed`) {
			t.Errorf("explain gave %v", r)
		}
	}
	if diff := cmp.Diff([]string{"ids", "vipEXPRESSION_FAILED"}, analyze(h)); diff != "" {
		t.Error(diff)
	}
	fixed := newHarnessWithSearch(t, strings.Replace(chainedRoutes, "row.level > 3", "has(row.level) && row.level > 3", 1))
	if diff := cmp.Diff([]string{"rest", "rest", "ids"}, analyze(fixed)); diff != "" {
		t.Error(diff)
	}
}
