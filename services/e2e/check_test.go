package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

func (n *numbered) check() testbed.Result { return n.Shunt("check", "--watch", "100ms") }

func TestCheckFindsTheOldJobsHashOrSaysWhatIsWrong(t *testing.T) {
	n := newNumbered(t, 1)
	n.add(0, 5, 0)
	shows(t, n.check(), 0, "will be read from earliest")
	if keys := n.bed.Redis.Keys(t.Context(), "*").Val(); len(keys) > 0 || !slices.Equal(n.bed.Topics(), []string{n.source}) {
		t.Errorf("check left keys %q or topics %q", keys, n.bed.Topics())
	}
	n.commitAsStranger()
	shows(t, n.check(), 1, "someone else has committed")
	must(t, n.bed.Redis.HSet(t.Context(), "offset:"+n.source+":old", 0, 3).Err())
	shows(t, n.check(), 1, "but it has offset:"+n.source+":old")
	n.setHash(9)
	shows(t, n.check(), 1, "would halt: offset 9")
	n.setHash(3)
	shows(t, n.check(), 0, "records behind: 2", "nothing else changed")

	n.Write(`
sources: [{topic: "{bed}ODS", format: maxwell}, {topic: "{bed}TYPO", format: json}]
routes: [{name: facts, tables_from: "FACT:TABLES", kafka: {topic: "{bed}DWD"}}]`)
	shows(t, n.check(), 1, "Kafka has no topic "+n.bed.Name+"TYPO", "no set FACT:TABLES", "2 findings")
	n.Write(numberedPipeline + fmt.Sprintf("redis: {url: %q}", "redis://"+testbed.FreeAddr(t)))
	shows(t, n.check(), 1, "fail redis reaching Redis", "ok kafka")
}

func TestCheckSeesThatTheOldJobStillRuns(t *testing.T) {
	n := newNumbered(t, 1)
	n.add(0, 5, 0)
	n.setHash(0)
	n.bed.Client(kgo.ConsumerGroup(n.Name), kgo.ConsumeTopics(n.source), kgo.ClientID("spark")).PollFetches(t.Context())
	go func() {
		for i := 0; t.Context().Err() == nil; i++ {
			n.bed.Redis.HSet(t.Context(), n.OffsetsKey(n.source), 0, i%5)
			time.Sleep(70 * time.Millisecond)
		}
	}()
	shows(t, n.Shunt("check", "--watch", "1m"), 1, "client spark", "still writing")
}

func TestCheckReadsRedissPolicyAndPermissions(t *testing.T) {
	testbed.NeedReal(t)
	n := newNumbered(t, 1)
	must(t, n.bed.Redis.ConfigSet(t.Context(), "maxmemory-policy", "allkeys-lru").Err())
	must(t, n.bed.Redis.Do(t.Context(), "ACL", "SETUSER", "default", "resetkeys", "~shunt:*", "~offsets:*").Err())
	shows(t, n.check(), 1, "allkeys-lru", "no permission to MSET DIM:T:{pk}")
}
