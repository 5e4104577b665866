package router

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
)

func TestExplainingAFileAsksRedisOnceForATableAndAgainLater(t *testing.T) {
	f := startRouter(t, false, `{name: a, tables_from: S, redis: {key: "{table}:{pk}"}}`)
	_, err := f.redis.SetAdd("S", "t")
	check(t, err)
	explainer, err := NewExplainer(f.cfg, nil, nil)
	check(t, err)
	defer explainer.Close()
	now := time.Now()
	explainer.now = func() time.Time { return now }
	explain := func(database, table string, cacheExpired bool) *routerv1.RouteExplanation {
		if cacheExpired {
			now = now.Add(time.Hour)
		}
		e, err := explainer.Explain(t.Context(), "in", nil, fmt.Appendf(nil, `{"database":%q,"table":%q,"type":"insert","data":{"id":1}}`, database, table))
		check(t, err)
		return e.Rows[0].Routes[0]
	}
	explain("d", "t", false)
	commandsBefore := f.redis.CommandCount()
	if again := explain("d", "t", false); again.Verdict != routerv1.Verdict_VERDICT_TAKEN || f.redis.CommandCount() != commandsBefore {
		t.Errorf("%v, after %d more commands", again, f.redis.CommandCount()-commandsBefore)
	}
	if other, absent := explain("e", "t", false), explain("d", "u", false); other.Reason != "KEY_CONFLICT" || absent.Reason != "tables_from" {
		t.Errorf("%v and %v", other, absent)
	}
	_, err = f.redis.SetAdd("S", "u")
	check(t, err)
	if added := explain("d", "u", true); added.Verdict != routerv1.Verdict_VERDICT_TAKEN {
		t.Errorf("%v", added)
	}
}

func TestExplainRemembersItsOwnRecordsAndWritesNothing(t *testing.T) {
	redis := miniredis.RunT(t)
	check(t, redis.Set("U:1", `{"name":"n"}`))
	cfg, err := config.Parse("", fmt.Appendf(nil, `{pipeline: p, redis: {url: "redis://%s"}, opensearch: {url: "http://127.0.0.1:9200"}, sources: [{topic: in, format: json}],
		routes: [{name: r, first_seen: {key: "{pk}", time: row.ts, zone: UTC}, lookup: {u: "U:{pk}"}, select: {name: u.name}, opensearch: {index: "i_{date}"}}]}`, redis.Addr()))
	check(t, err)
	explainer, err := NewExplainer(cfg, nil, nil)
	check(t, err)
	defer explainer.Close()
	var results []string
	for range 2 {
		explanation, err := explainer.Explain(t.Context(), "in", nil, []byte(`{"id":1,"ts":1772380800000}`))
		check(t, err)
		e := explanation.Rows[0].Routes[0]
		results = append(results, e.Verdict.String(), e.Reason)
		for _, o := range e.Outputs {
			results = append(results, o.Index, o.GetKey(), o.GetValue())
		}
	}
	const want = `VERDICT_TAKEN  i_2026-03-01 1 {"name":"n"} VERDICT_SKIPPED first_seen`
	if got := strings.Join(results, " "); got != want || len(redis.Keys()) != 1 {
		t.Errorf("got %s, and the keys %q", got, redis.Keys())
	}
}
