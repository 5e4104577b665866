package kafkasink

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"google.golang.org/grpc/codes"

	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

// This file has the error texts about hanging transactions.

const seeRunbook = `see "Hanging transactions" in the runbook`

var decisionNames = map[transactionStatus]string{statusHangingCommit: "commit", statusHangingAbort: "abort"}

func errSearchFailed(cause error) error {
	return fmt.Errorf("looking for hanging transactions in Kafka: %w", cause)
}

// errHanging returns an error about a hanging transaction that needs an operator.
func errHanging(format string, args ...any) error {
	return rpc.Errorf(codes.FailedPrecondition, "HANGING_TRANSACTION", "%s; %s", fmt.Sprintf(format, args...), seeRunbook)
}

// describeHanging names the first partition in which a transaction hangs, and counts the partitions.
func describeHanging(hanging []openTransaction) string {
	text := fmt.Sprintf("Kafka left a transaction hanging in %s from offset %d", hanging[0].partition, hanging[0].startOffset)
	if len(hanging) > 1 {
		text += fmt.Sprintf(" (%d partitions in all)", len(hanging))
	}
	return text
}

func abortCommand(t openTransaction) string {
	return fmt.Sprintf("kafka-transactions.sh --bootstrap-server BROKER abort --topic %s --partition %d --start-offset %d", t.partition.Topic, t.partition.Number, t.startOffset)
}

func errUnknownDecision(hanging []openTransaction) error {
	return errHanging("%s, and no longer knows whether the transaction was committed or aborted. To abort it, run: %s", describeHanging(hanging), abortCommand(hanging[0]))
}

// errMissingClusterACL is the error for a hanging transaction whose decision is known, but whose marker Shunt may not write.
func errMissingClusterACL(hanging []openTransaction, decision transactionStatus) error {
	manualAdvice := "Do not abort it with kafka-transactions.sh, which would lose its records"
	if decision == statusHangingAbort {
		manualAdvice = "Or run: " + abortCommand(hanging[0])
	}
	return errHanging("%s. The coordinator's decision was to %s it, and Shunt needs the ACL Alter or ClusterAction on the cluster to do so. "+
		"Run: kafka-acls.sh --bootstrap-server BROKER --add --allow-principal User:NAME --operation Alter --cluster. %s",
		describeHanging(hanging), decisionNames[decision], manualAdvice)
}

// errMissingReadACL is the error for a transaction that stays open in a partition which Shunt may not describe.
func errMissingReadACL(p mark.Partition, stableOffset int64) error {
	return errHanging("a transaction stays open in %s from offset %d, and may be an aborted one that Kafka left hanging. "+
		"To find out, Shunt needs the ACL Read on topic %s", p, stableOffset, p.Topic)
}

// explainPendingOffsets adds advice to an error about pending offsets. A hanging transaction is the only cause of that error that waiting does not fix.
func explainPendingOffsets(err error) error {
	if errors.Is(err, kerr.UnstableOffsetCommit) {
		return fmt.Errorf("%w If this lasts, Kafka left a transaction hanging in %s, and Shunt needs the ACL Read on that topic to find it; %s", err, offsetsTopic, seeRunbook)
	}
	return err
}

// addLastTransactionState adds to an error about pending offsets whether the ingest's last transaction was committed or aborted.
func addLastTransactionState(err error, last coordinatorState) error {
	if errors.Is(err, kerr.UnstableOffsetCommit) && last.complete() {
		return fmt.Errorf("%w. The state of this ingest's last transaction is %s", err, last.state)
	}
	return err
}
