package kafkasink

import (
	"math"
	"strings"

	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// The states of a transactional id, as Kafka names them.
const (
	stateOngoing        = "Ongoing"
	stateCompleteCommit = "CompleteCommit"
	stateCompleteAbort  = "CompleteAbort"
)

// maxProducerEpoch is the last epoch of a producer id. After that epoch, the coordinator gives the transactional id a new producer id.
const maxProducerEpoch = math.MaxInt16 - 1

// coordinatorState is the transaction coordinator's description of the latest transaction of one transactional id.
type coordinatorState struct {
	producerID
	state string
	// startMillis is the timestamp of the transaction's start, and timeoutMillis is the transaction's timeout.
	startMillis, timeoutMillis int64
}

// ending says whether the coordinator is writing the transaction's markers.
func (c coordinatorState) ending() bool { return strings.HasPrefix(c.state, "Prepare") }

func (c coordinatorState) complete() bool {
	return c.state == stateCompleteCommit || c.state == stateCompleteAbort
}

// mayOwn says whether the open transaction may belong to this transactional id. The coordinator does not report a producer id that it
// has replaced. So a transactional id whose producer id is new may own any transaction that has the last epoch.
func (c coordinatorState) mayOwn(t openTransaction) bool {
	return t.id == c.id || t.epoch == maxProducerEpoch && c.epoch == 0 && c.complete()
}

// openTransaction is a partition leader's description of a transaction that has records in the partition, but no commit or abort marker.
type openTransaction struct {
	producerID
	partition        mark.Partition
	startOffset      int64
	coordinatorEpoch int32
	// lastRecordMillis is the timestamp of the transaction's last record in the partition.
	lastRecordMillis int64
}

// transactionStatus says whether an open transaction hangs, and how a hanging transaction must be ended.
type transactionStatus int

const (
	// statusLive means that the transactional id is in use, so the transaction is left to its producer.
	statusLive transactionStatus = iota
	// statusEnding means that the coordinator was writing markers. The marker may still arrive, so the search must be repeated.
	statusEnding
	// statusHangingCommit means that the transaction hangs, and that the coordinator decided to commit it.
	statusHangingCommit
	// statusHangingAbort means that the transaction hangs, and that the coordinator decided to abort it.
	statusHangingAbort
	// statusHangingUnknown means that the transaction hangs, and that the coordinator has forgotten its decision.
	statusHangingUnknown
)

// classify returns the status of an open transaction. It takes the coordinator's states from before and after the partition's leader listed the transaction.
func classify(t openTransaction, before, after coordinatorState, transactionVersion2 bool) transactionStatus {
	switch {
	case before.ending() && before.startMillis == after.startMillis:
		return statusEnding
	case before != after || before.state == stateOngoing:
		return statusLive
	case !after.complete() || !isLastCompleted(t, after, transactionVersion2):
		return statusHangingUnknown
	case after.state == stateCompleteCommit:
		return statusHangingCommit
	}
	return statusHangingAbort
}

// isLastCompleted says whether t is the transaction that the coordinator completed last. The coordinator remembers only that decision.
func isLastCompleted(t openTransaction, c coordinatorState, transactionVersion2 bool) bool {
	epochBumps := int(c.epoch) - int(t.epoch)
	switch {
	case t.id != c.id:
		return false
	case transactionVersion2: // The end of each transaction bumps the epoch.
		return epochBumps == 1
	case t.lastRecordMillis < c.startMillis-c.timeoutMillis: // Under version 1 a stream's transactions share an epoch, so only the timestamps show that t is older.
		return false
	}
	// Under version 1, the end of a transaction bumps the epoch only if the coordinator itself aborts: after a timeout, or to fence the producer.
	return epochBumps == 0 || epochBumps == 1 && c.state == stateCompleteAbort
}

// isGroupsTransactionalID says whether a transactional id belongs to the consumer group. The names of groups and
// ingests may contain dots, so shunt.a.b.c belongs to group a only if allGroups has no group a.b.
func isGroupsTransactionalID(transactionalID, group string, allGroups []string) bool {
	for _, other := range allGroups {
		if len(other) > len(group) && strings.HasPrefix(transactionalID, kafkaconn.TransactionalID(other, "")) {
			return false
		}
	}
	return strings.HasPrefix(transactionalID, kafkaconn.TransactionalID(group, ""))
}
