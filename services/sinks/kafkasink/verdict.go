package kafkasink

import (
	"math"
	"strings"
	"unicode/utf16"

	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// The states of a transactional id, as Kafka names them.
const (
	stateOngoing        = "Ongoing"
	stateCompleteCommit = "CompleteCommit"
	stateCompleteAbort  = "CompleteAbort"
)

// lastEpoch is the epoch after which the coordinator gives a transactional id a new producer id.
const lastEpoch = math.MaxInt16 - 1

// coordinatorState is what the coordinator says of the latest transaction of a transactional id.
type coordinatorState struct {
	producerID
	state string
	// started and timeout are in milliseconds.
	started, timeout int64
}

// ending says whether the coordinator is writing the transaction's markers.
func (c coordinatorState) ending() bool { return strings.HasPrefix(c.state, "Prepare") }

func (c coordinatorState) complete() bool {
	return c.state == stateCompleteCommit || c.state == stateCompleteAbort
}

// mayOwn says whether the transaction can be of this transactional id. The
// coordinator does not say which producer id it has just replaced.
func (c coordinatorState) mayOwn(t openTransaction) bool {
	return t.id == c.id || t.epoch == lastEpoch && c.epoch == 0 && c.complete()
}

// openTransaction is what a partition's leader says of a transaction that has no marker there.
type openTransaction struct {
	producerID
	partition        mark.Partition
	offset           int64
	coordinatorEpoch int32
	// written is the timestamp of the last record, in milliseconds.
	written int64
}

// verdict says what to do about an open transaction.
type verdict int

const (
	// verdictLive leaves the transaction to its producer.
	verdictLive verdict = iota
	// verdictEnding means to look again, as the marker may still come.
	verdictEnding
	verdictCommit
	verdictAbort
	// verdictUnknown means that the transaction hangs, and that the coordinator has forgotten its decision.
	verdictUnknown
)

// judge takes the coordinator's states from before and after the partition's leader listed the transaction.
func judge(t openTransaction, before, after coordinatorState, transactionVersion2 bool) verdict {
	switch {
	case before.ending() && before.started == after.started:
		return verdictEnding
	case before != after || before.state == stateOngoing:
		return verdictLive
	case !after.complete() || !isLatest(t, after, transactionVersion2):
		return verdictUnknown
	case after.state == stateCompleteCommit:
		return verdictCommit
	}
	return verdictAbort
}

// isLatest says whether t is the transaction that the coordinator completed last.
func isLatest(t openTransaction, c coordinatorState, transactionVersion2 bool) bool {
	bumps := int(c.epoch) - int(t.epoch)
	switch {
	case t.id != c.id:
		return false
	case transactionVersion2: // The end of each transaction bumps the epoch.
		return bumps == 1
	case t.written < c.started-c.timeout: // A stream's transactions share an epoch, so only the time shows an earlier one.
		return false
	}
	// Only the coordinator's own abort bumps the epoch, after a timeout or to fence the producer.
	return bumps == 0 || bumps == 1 && c.state == stateCompleteAbort
}

// ofGroup says whether a transactional id is one of the group's. The names of groups and ingests
// may have dots, so shunt.a.b.c is of group a only if there is no group a.b.
func ofGroup(transactionalID, group string, allGroups []string) bool {
	for _, other := range allGroups {
		if len(other) > len(group) && strings.HasPrefix(transactionalID, kafkaconn.TransactionalID(other, "")) {
			return false
		}
	}
	return strings.HasPrefix(transactionalID, kafkaconn.TransactionalID(group, ""))
}

// offsetsPartition returns the partition of __consumer_offsets that holds a group. Kafka takes Java's hash of the name.
func offsetsPartition(group string, partitions int) int32 {
	var hash int32
	for _, unit := range utf16.Encode([]rune(group)) {
		hash = 31*hash + int32(unit)
	}
	return max(hash, -hash, 0) % int32(partitions)
}
