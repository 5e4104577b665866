package e2e

import (
	"strings"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

func TestAVolatilePolicyIsRefusedOnlyForRowsWithATTL(t *testing.T) {
	testbed.NeedReal(t)
	const ttl = ", ttl: 1h"
	const text = `
sources: [{topic: "{prefix}ODS", format: maxwell}]
routes: [{name: r, redis: {key: "DIM:T:{pk}"` + ttl + `}}]`
	m := newMisconfiguredRun(t, text)
	must(t, m.env.Redis.ConfigSet(t.Context(), "maxmemory-policy", "volatile-lru").Err())
	m.env.ProduceValues(m.source, insert("t", `{"id":1}`))
	expectOutput(t, m.RunShunt("check", "--watch", "100ms"), 1, "volatile-lru", "rows that have a ttl")
	for _, command := range []string{testbed.Keeper, testbed.Publisher, "run"} {
		expectOutput(t, m.RunShunt(command), 1, "volatile-lru")
	}

	m.Write(strings.Replace(text, ttl, "", 1))
	expectOutput(t, m.RunShunt("check", "--watch", "100ms"), 0, "evicts no row")
	m.start()
	expectValues(t, redisValues(t, m.env), map[string][]string{"DIM:T:1": {`{"id":1}`}})
}

func TestAChangeToAnEvictingPolicyHoldsARunningPipeline(t *testing.T) {
	testbed.NeedReal(t)
	n := newNumberedRun(t, 1)
	setPolicy := func(policy string) { must(t, n.env.Redis.ConfigSet(t.Context(), "maxmemory-policy", policy).Err()) }
	setPolicy("volatile-lru")
	run := n.StartInOneProcess()
	n.addRows(0, 1, 0)
	n.expectCounts(1, 1)

	n.Write(strings.Replace(numberedPipeline, `{pk}"`, `{pk}", ttl: 1h`, 1))
	run.WaitForLog("routes reloaded")
	n.addRows(0, 1, 0)
	run.WaitForLog("volatile-lru")
	if rows := len(redisValues(t, n.env)); rows != 1 {
		t.Errorf("there are %d rows, so one with a ttl was written", rows)
	}
	setPolicy("noeviction")
	n.expectCounts(2, 2)

	setPolicy("allkeys-lru")
	run.WaitForLog("allkeys-lru")
}
