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
sources: [{topic: "{bed}ODS", format: maxwell}]
routes: [{name: r, redis: {key: "DIM:T:{pk}"` + ttl + `}}]`
	m := newMending(t, text)
	must(t, m.bed.Redis.ConfigSet(t.Context(), "maxmemory-policy", "volatile-lru").Err())
	m.bed.ProduceValues(m.source, insert("t", `{"id":1}`))
	shows(t, m.Shunt("check", "--watch", "100ms"), 1, "volatile-lru", "rows that have a ttl")
	for _, command := range []string{testbed.Keeper, testbed.Publisher, "run"} {
		shows(t, m.Shunt(command), 1, "volatile-lru")
	}

	m.Write(strings.Replace(text, ttl, "", 1))
	shows(t, m.Shunt("check", "--watch", "100ms"), 0, "evicts no row")
	m.start()
	sameValues(t, redisValues(t, m.bed), map[string][]string{"DIM:T:1": {`{"id":1}`}})
}

func TestAPolicyThatComesToEvictRowsHoldsARunningPipeline(t *testing.T) {
	testbed.NeedReal(t)
	n := newNumbered(t, 1)
	setPolicy := func(policy string) { must(t, n.bed.Redis.ConfigSet(t.Context(), "maxmemory-policy", policy).Err()) }
	setPolicy("volatile-lru")
	run := n.StartAsOne()
	n.add(0, 1, 0)
	n.expect(1, 1)

	n.Write(strings.Replace(numberedPipeline, `{pk}"`, `{pk}", ttl: 1h`, 1))
	run.WaitForLog("routes reloaded")
	n.add(0, 1, 0)
	run.WaitForLog("volatile-lru")
	if rows := len(redisValues(t, n.bed)); rows != 1 {
		t.Errorf("there are %d rows, so one with a ttl was written", rows)
	}
	setPolicy("noeviction")
	n.expect(2, 2)

	setPolicy("allkeys-lru")
	run.WaitForLog("allkeys-lru")
}
