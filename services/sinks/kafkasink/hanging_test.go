package kafkasink

import (
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
)

func TestAnOpenTransactionIsClassifiedByTheCoordinatorsStates(t *testing.T) {
	const started, timeout = 100_000, 10_000
	open := openTransaction{producerID: producerID{7, 5}, lastRecordMillis: started}
	stateAt := func(state string, epoch int16) coordinatorState {
		return coordinatorState{producerID{7, epoch}, state, started, timeout}
	}
	startedLater := func(c coordinatorState) coordinatorState {
		c.startMillis += 2 * timeout
		return c
	}
	for name, c := range map[string]struct {
		// after is the same as before, unless it is given.
		before, after coordinatorState
		// version1 and version2 are the expected statuses under each transaction version.
		version1, version2 transactionStatus
	}{
		"open":                        {before: stateAt("Ongoing", 5), version1: statusLive, version2: statusLive},
		"ended meanwhile":             {stateAt("Ongoing", 5), stateAt("CompleteCommit", 5), statusLive, statusLive},
		"another ran meanwhile":       {stateAt("CompleteCommit", 5), startedLater(stateAt("CompleteCommit", 5)), statusLive, statusLive},
		"a new producer meanwhile":    {stateAt("CompleteAbort", 6), stateAt("Empty", 7), statusLive, statusLive},
		"markers on their way":        {before: stateAt("PrepareCommit", 6), version1: statusEnding, version2: statusEnding},
		"markers written meanwhile":   {stateAt("PrepareAbort", 6), stateAt("CompleteAbort", 6), statusEnding, statusEnding},
		"committed in its epoch":      {before: stateAt("CompleteCommit", 5), version1: statusHangingCommit, version2: statusHangingUnknown},
		"aborted in its epoch":        {before: stateAt("CompleteAbort", 5), version1: statusHangingAbort, version2: statusHangingUnknown},
		"committed in the next epoch": {before: stateAt("CompleteCommit", 6), version1: statusHangingUnknown, version2: statusHangingCommit},
		"aborted in the next epoch":   {before: stateAt("CompleteAbort", 6), version1: statusHangingAbort, version2: statusHangingAbort},
		"two epochs old":              {before: stateAt("CompleteAbort", 7), version1: statusHangingUnknown, version2: statusHangingUnknown},
		"long before the last one":    {before: startedLater(stateAt("CompleteAbort", 5)), version1: statusHangingUnknown, version2: statusHangingUnknown},
		"erased by a new producer":    {before: stateAt("Empty", 6), version1: statusHangingUnknown, version2: statusHangingUnknown},
		"of a replaced producer's id": {before: coordinatorState{producerID{8, 6}, "CompleteAbort", started, timeout}, version1: statusHangingUnknown, version2: statusHangingUnknown},
	} {
		if c.after.state == "" {
			c.after = c.before
		}
		if v1, v2 := classify(open, c.before, c.after, false), classify(open, c.before, c.after, true); v1 != c.version1 || v2 != c.version2 {
			t.Errorf("%s: got %d and %d, want %d and %d", name, v1, v2, c.version1, c.version2)
		}
	}
}

func TestAReplacedProducerIDOwnsOnlyTheLastEpoch(t *testing.T) {
	replaced := coordinatorState{producerID: producerID{8, 0}, state: stateCompleteCommit}
	if !replaced.mayOwn(openTransaction{producerID: producerID{7, maxProducerEpoch}}) || replaced.mayOwn(openTransaction{producerID: producerID{7, 5}}) {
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
		if isGroupsTransactionalID(id, "shop", groups) != want {
			t.Errorf("%s: want %t", id, want)
		}
	}
}

func TestAGroupsPartitionFollowsJavasHash(t *testing.T) {
	// The Java hashes of these names are 99162322, -1808118735 and the lowest int32.
	for group, want := range map[string]int32{"hello": 22, "String": 35, "polygenelubricants": 0} {
		if got := offsetsPartition(group, 50); got != want {
			t.Errorf("%s: got %d, want %d", group, got, want)
		}
	}
}
