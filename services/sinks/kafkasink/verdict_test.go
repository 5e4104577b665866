package kafkasink

import (
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
)

func TestTheVerdictOnAnOpenTransaction(t *testing.T) {
	const started, timeout = 100_000, 10_000
	open := openTransaction{producerID: producerID{7, 5}, written: started}
	at := func(state string, epoch int16) coordinatorState {
		return coordinatorState{producerID{7, epoch}, state, started, timeout}
	}
	later := func(c coordinatorState) coordinatorState {
		c.started += 2 * timeout
		return c
	}
	for name, c := range map[string]struct {
		// after is the same as before, unless it is given.
		before, after      coordinatorState
		version1, version2 verdict
	}{
		"open":                        {before: at("Ongoing", 5), version1: verdictLive, version2: verdictLive},
		"ended meanwhile":             {at("Ongoing", 5), at("CompleteCommit", 5), verdictLive, verdictLive},
		"another ran meanwhile":       {at("CompleteCommit", 5), later(at("CompleteCommit", 5)), verdictLive, verdictLive},
		"a new producer meanwhile":    {at("CompleteAbort", 6), at("Empty", 7), verdictLive, verdictLive},
		"markers on their way":        {before: at("PrepareCommit", 6), version1: verdictEnding, version2: verdictEnding},
		"markers written meanwhile":   {at("PrepareAbort", 6), at("CompleteAbort", 6), verdictEnding, verdictEnding},
		"committed in its epoch":      {before: at("CompleteCommit", 5), version1: verdictCommit, version2: verdictUnknown},
		"aborted in its epoch":        {before: at("CompleteAbort", 5), version1: verdictAbort, version2: verdictUnknown},
		"committed in the next epoch": {before: at("CompleteCommit", 6), version1: verdictUnknown, version2: verdictCommit},
		"aborted in the next epoch":   {before: at("CompleteAbort", 6), version1: verdictAbort, version2: verdictAbort},
		"two epochs old":              {before: at("CompleteAbort", 7), version1: verdictUnknown, version2: verdictUnknown},
		"long before the last one":    {before: later(at("CompleteAbort", 5)), version1: verdictUnknown, version2: verdictUnknown},
		"erased by a new producer":    {before: at("Empty", 6), version1: verdictUnknown, version2: verdictUnknown},
		"of a replaced producer's id": {before: coordinatorState{producerID{8, 6}, "CompleteAbort", started, timeout}, version1: verdictUnknown, version2: verdictUnknown},
	} {
		if c.after.state == "" {
			c.after = c.before
		}
		if v1, v2 := judge(open, c.before, c.after, false), judge(open, c.before, c.after, true); v1 != c.version1 || v2 != c.version2 {
			t.Errorf("%s: got %d and %d, want %d and %d", name, v1, v2, c.version1, c.version2)
		}
	}
}

func TestAReplacedProducerIDOwnsOnlyTheLastEpoch(t *testing.T) {
	replaced := coordinatorState{producerID: producerID{8, 0}, state: stateCompleteCommit}
	if !replaced.mayOwn(openTransaction{producerID: producerID{7, lastEpoch}}) || replaced.mayOwn(openTransaction{producerID: producerID{7, 5}}) {
		t.Error("wrong owner")
	}
}

func TestWhichTransactionalIDsAreTheGroups(t *testing.T) {
	groups := []string{"shop", "shop.eu", "shop2", "s"}
	for id, want := range map[string]bool{
		"shunt.shop.host.example.com-7401":                true,
		kafkaconn.TransactionalID("shop", replayInstance): true,
		"shunt.shop.eu.host":                              false,
		"shunt.shop.europe":                               true,
		"shunt.shop2.host":                                false,
		"shop.host":                                       false,
	} {
		if ofGroup(id, "shop", groups) != want {
			t.Errorf("%s: want %t", id, want)
		}
	}
}

func TestAGroupsPartitionFollowsJavasHash(t *testing.T) {
	// Their hashes are 99162322, -1808118735 and the lowest int32.
	for group, want := range map[string]int32{"hello": 22, "String": 35, "polygenelubricants": 0} {
		if got := offsetsPartition(group, 50); got != want {
			t.Errorf("%s: got %d, want %d", group, got, want)
		}
	}
}
