package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

func (n *numberedRun) runCheck() testbed.Result { return n.RunShunt("check", "--watch", "100ms") }

func TestCheckFindsTheOldJobsHashOrSaysWhatIsWrong(t *testing.T) {
	n := newNumberedRun(t, 1)
	n.addRows(0, 5, 0)
	expectOutput(t, n.runCheck(), 0, "will be read from earliest")
	if keys := n.env.Redis.Keys(t.Context(), "*").Val(); len(keys) > 0 || !slices.Equal(n.env.Topics(), []string{n.source}) {
		t.Errorf("check left keys %q or topics %q", keys, n.env.Topics())
	}
	n.commitAsOldJob()
	expectOutput(t, n.runCheck(), 1, "someone else has committed")
	must(t, n.env.Redis.HSet(t.Context(), "offset:"+n.source+":old", 0, 3).Err())
	expectOutput(t, n.runCheck(), 1, "but it has offset:"+n.source+":old")
	n.setHash(9)
	expectOutput(t, n.runCheck(), 1, "would halt: offset 9")
	n.setHash(3)
	expectOutput(t, n.runCheck(), 0, "records behind: 2", "nothing else changed")

	n.Write(`
sources: [{topic: "{prefix}ODS", format: maxwell}, {topic: "{prefix}TYPO", format: json}]
routes: [{name: facts, tables_from: "FACT:TABLES", kafka: {topic: "{prefix}DWD"}}]`)
	expectOutput(t, n.runCheck(), 1, "Kafka has no topic "+n.env.Name+"TYPO", "no set FACT:TABLES", "2 findings")
	n.Write(numberedPipeline + fmt.Sprintf("redis: {url: %q}", "redis://"+testbed.FreeAddr(t)))
	expectOutput(t, n.runCheck(), 1, "fail redis reaching Redis", "ok kafka")
}

func TestCheckSeesThatTheOldJobStillRuns(t *testing.T) {
	n := newNumberedRun(t, 1)
	n.addRows(0, 5, 0)
	n.setHash(0)
	n.env.Client(kgo.ConsumerGroup(n.Name), kgo.ConsumeTopics(n.source), kgo.ClientID("spark")).PollFetches(t.Context())
	go func() {
		for i := 0; t.Context().Err() == nil; i++ {
			n.env.Redis.HSet(t.Context(), n.OffsetsKey(n.source), 0, i%5)
			time.Sleep(70 * time.Millisecond)
		}
	}()
	expectOutput(t, n.RunShunt("check", "--watch", "1m"), 1, "client spark", "still writing")
}

func TestCheckReportsEvictionPolicyAndMissingRedisPermissions(t *testing.T) {
	testbed.NeedReal(t)
	n := newNumberedRun(t, 1)
	must(t, n.env.Redis.ConfigSet(t.Context(), "maxmemory-policy", "allkeys-lru").Err())
	must(t, n.env.Redis.Do(t.Context(), "ACL", "SETUSER", "default", "resetkeys", "~shunt:*", "~offsets:*").Err())
	expectOutput(t, n.runCheck(), 1, "allkeys-lru", "no permission to MSET DIM:T:{pk}")
}
