package router

import (
	"fmt"
	"testing"
	"time"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
)

func TestExplainingAFileAsksRedisOnceForATableAndAgainLater(t *testing.T) {
	f := start(t, false, `{name: a, tables_from: S, redis: {key: "{table}:{pk}"}}`)
	_, err := f.store.SetAdd("S", "t")
	check(t, err)
	explainer, err := NewExplainer(f.cfg, nil, nil)
	check(t, err)
	defer explainer.Close()
	explain := func(database, table string, stale bool) *routerv1.RouteExplanation {
		if explainer.state.age(time.Now()); stale {
			explainer.state.since = time.Time{}
		} else {
			explainer.state.since = time.Now().Add(time.Hour)
		}
		e, err := explainer.Explain(t.Context(), "in", nil, fmt.Appendf(nil, `{"database":%q,"table":%q,"type":"insert","data":{"id":1}}`, database, table))
		check(t, err)
		return e.Rows[0].Routes[0]
	}
	explain("d", "t", false)
	asked := f.store.CommandCount()
	if again := explain("d", "t", false); again.Verdict != routerv1.Verdict_VERDICT_TAKEN || f.store.CommandCount() != asked {
		t.Errorf("%v, after %d more commands", again, f.store.CommandCount()-asked)
	}
	if other, absent := explain("e", "t", false), explain("d", "u", false); other.Reason != "KEY_CONFLICT" || absent.Reason != "tables_from" {
		t.Errorf("%v and %v", other, absent)
	}
	_, err = f.store.SetAdd("S", "u")
	check(t, err)
	if added := explain("d", "u", true); added.Verdict != routerv1.Verdict_VERDICT_TAKEN {
		t.Errorf("%v", added)
	}
}
