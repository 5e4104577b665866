package e2e

import (
	"strings"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/testbed"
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
