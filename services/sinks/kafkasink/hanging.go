package kafkasink

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"google.golang.org/grpc/codes"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

// healer ends the group's hanging transactions before a producer starts.
//
// A coordinator skips the marker of a partition that has no leader, and counts
// the transaction as ended. The producer's next marker there would decide the
// transaction, perhaps the other way. Only the coordinator knows the decision,
// and it forgets the decision when the transactional id starts a new producer.
type healer struct {
	cfg      *config.Config
	log      *slog.Logger
	admin    *kgo.Client
	features features
	// transactionalID is that of the producer which is about to start.
	transactionalID string
	// outputs matches the topics that the pipeline may have written.
	outputs *regexp.Regexp
}

const seeRunbook = `see "Hanging transactions" in the runbook`

// errNotYet makes kafkaconn.Retry try again.
var errNotYet = kerr.ConcurrentTransactions

// heal returns once no transaction of the group hangs, and the producer's own id has none open. It returns the state of that id.
func (h *healer) heal(ctx context.Context) (own coordinatorState, err error) {
	if !h.features.describesTransactions {
		return own, nil
	}
	var unreadable []mark.Partition
	err = kafkaconn.Retry(ctx, func() error {
		partitions, err := listPartitions(ctx, h.admin, h.cfg.Kafka.Group, func(topic string) bool {
			return h.outputs.MatchString(topic) && h.cfg.SourceOf(topic) == nil
		})
		if err != nil {
			return err
		}
		var open []openTransaction
		if open, unreadable, err = listOpen(ctx, h.admin, partitions); err != nil {
			return err
		}
		// All leaders have just answered, so an abort from here on gets its markers.
		if own, err = h.abortOwn(ctx); err != nil || len(open) == 0 {
			return err
		}
		return h.resolve(ctx, open)
	})
	if err == nil && own.state == stateCompleteAbort {
		err = h.awaitStable(ctx, unreadable)
	}
	if err != nil && rpc.Reason(err) == "" {
		err = errCannotLook(err)
	}
	return own, err
}

func errCannotLook(cause error) error {
	return fmt.Errorf("looking for hanging transactions in Kafka: %w", cause)
}

// abortOwn has the coordinator abort what an earlier producer of the id left open. It returns errNotYet until that is done.
func (h *healer) abortOwn(ctx context.Context) (coordinatorState, error) {
	states, err := describeTransactions(ctx, h.admin, h.transactionalID)
	own := states[h.transactionalID]
	if err != nil || own.state != stateOngoing && !own.ending() {
		return own, err
	}
	if own.state == stateOngoing {
		// A single request only fences and aborts. The client would send a second one, which erases the decision.
		req := kmsg.NewPtrInitProducerIDRequest()
		req.TransactionalID, req.TransactionTimeoutMillis = &h.transactionalID, int32(h.cfg.Kafka.SessionTimeout.AsDuration().Milliseconds())
		resp, err := req.RequestWith(ctx, h.admin)
		if err == nil {
			err = kerr.ErrorForCode(resp.ErrorCode)
		}
		if err != nil {
			return own, err
		}
	}
	return own, errNotYet
}

// resolve ends those of the open transactions that hang and are the group's.
func (h *healer) resolve(ctx context.Context, open []openTransaction) error {
	owners, err := listOwners(ctx, h.admin, h.cfg.Kafka.Group, open)
	if err != nil || len(owners) == 0 {
		return err
	}
	var partitions []mark.Partition
	for _, t := range open {
		partitions = append(partitions, t.partition)
	}
	// A transaction hangs only if it is open between two equal states of its coordinator.
	before, err := describeTransactions(ctx, h.admin, owners...)
	if err != nil {
		return err
	}
	if open, _, err = listOpen(ctx, h.admin, partitions); err != nil {
		return err
	}
	after, err := describeTransactions(ctx, h.admin, owners...)
	if err != nil {
		return err
	}
	var unresolved error
	for _, id := range owners {
		found := map[verdict][]openTransaction{}
		for _, t := range open {
			if state, known := before[id]; known && state.mayOwn(t) {
				v := judge(t, state, after[id], h.features.transactionVersion2)
				found[v] = append(found[v], t)
			}
		}
		if err := h.carryOut(ctx, id, found); unresolved == nil {
			unresolved = err
		}
	}
	return unresolved
}

// carryOut acts on the verdicts about one transactional id's transactions.
func (h *healer) carryOut(ctx context.Context, id string, found map[verdict][]openTransaction) error {
	if len(found[verdictEnding]) > 0 {
		return errNotYet
	}
	if delete(found, verdictLive); len(found) == 0 {
		return nil
	}
	if id != h.transactionalID {
		groups, err := kadm.NewClient(h.admin).ListGroups(ctx)
		if err != nil || !ofGroup(id, h.cfg.Kafka.Group, groups.Groups()) {
			return err
		}
	}
	for _, decision := range []verdict{verdictCommit, verdictAbort} {
		if err := h.writeMarkers(ctx, id, found[decision], decision); err != nil {
			return err
		}
	}
	if unknown := found[verdictUnknown]; len(unknown) > 0 {
		return errUnknownDecision(unknown)
	}
	return nil
}

var decisionNames = map[verdict]string{verdictCommit: "commit", verdictAbort: "abort"}

// writeMarkers ends a transaction in the partitions where it hangs.
func (h *healer) writeMarkers(ctx context.Context, id string, hanging []openTransaction, decision verdict) error {
	// One request for each partition, as their coordinator epochs differ and a broker's answer tells markers apart only by producer id.
	for _, t := range hanging {
		req := kmsg.NewPtrWriteTxnMarkersRequest()
		// With the transaction's own epoch, the leader refuses a late marker once a newer producer has written.
		req.Markers = []kmsg.WriteTxnMarkersRequestMarker{{
			ProducerID: t.id, ProducerEpoch: t.epoch, CoordinatorEpoch: max(t.coordinatorEpoch, 0), Committed: decision == verdictCommit,
			Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: t.partition.Topic, Partitions: []int32{t.partition.Number}}},
		}}
		resp, err := req.RequestWith(ctx, h.admin)
		if err == nil {
			err = markerError(resp)
		}
		switch {
		case errors.Is(err, kerr.ClusterAuthorizationFailed):
			return errMayNotEnd(hanging, decision)
		case errors.Is(err, kerr.InvalidProducerEpoch): // Another stream has ended the transaction first.
			return errNotYet
		case err != nil:
			return fmt.Errorf("ending the transaction that hangs in %s: %w", t.partition, err)
		}
		h.log.Warn("ended a hanging transaction", "decision", decisionNames[decision], "transactional_id", id, "epoch", t.epoch, "partition", t.partition, "offset", t.offset)
	}
	return nil
}

func markerError(resp *kmsg.WriteTxnMarkersResponse) error {
	for _, marker := range resp.Markers {
		for _, topic := range marker.Topics {
			for _, p := range topic.Partitions {
				return kerr.ErrorForCode(p.ErrorCode)
			}
		}
	}
	return errors.New("the broker did not answer for the partition")
}

// awaitStable stands in for a look at partitions that may not be read. It waits until
// the transactions that are open there have ended, whoever wrote them.
func (h *healer) awaitStable(ctx context.Context, partitions []mark.Partition) error {
	partitions = slices.DeleteFunc(partitions, func(p mark.Partition) bool { return p.Topic == offsetsTopic })
	admin := kadm.NewClient(h.admin)
	ends, err := kafkaconn.ListOffsets(ctx, admin.ListEndOffsets, partitions)
	if err != nil {
		return err
	}
	var unstable error
	err = kafkaconn.Retry(ctx, func() error {
		stable, err := kafkaconn.ListOffsets(ctx, admin.ListCommittedOffsets, partitions)
		if err != nil {
			return err
		}
		for _, p := range partitions {
			if stable[p] < ends[p] {
				unstable = errHanging("a transaction stays open in %s from offset %d, and may be an aborted one that Kafka left hanging. "+
					"To find out, Shunt needs the ACL Read on topic %s", p, stable[p], p.Topic)
				return errNotYet
			}
		}
		return nil
	})
	if err != nil && unstable != nil {
		return unstable
	}
	return err
}

// checkFound fails if the producer has a transaction open in a topic that the stream is about to use
// for the first time. The healer has not seen a topic whose route is newer than the stream.
func (s *StreamWriter) checkFound(ctx context.Context) error {
	if len(s.topics.found) == 0 {
		return nil
	}
	unseen := slices.DeleteFunc(s.topics.found, s.healer.outputs.MatchString)
	if s.topics.found = nil; len(unseen) == 0 || !s.healer.features.describesTransactions {
		return nil
	}
	own, err := s.currentProducerID(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := s.withDeadline(ctx)
	defer cancel()
	return kafkaconn.Retry(ctx, func() error {
		partitions, err := listPartitions(ctx, s.topics.admin, s.open.Group, func(topic string) bool { return slices.Contains(unseen, topic) })
		if err != nil {
			return errCannotLook(err)
		}
		open, _, err := listOpen(ctx, s.topics.admin, partitions)
		if err != nil {
			return errCannotLook(err)
		}
		if open = slices.DeleteFunc(open, func(t openTransaction) bool { return t.id != own.id || t.partition.Topic == offsetsTopic }); len(open) > 0 {
			return errUnknownDecision(open)
		}
		return nil
	})
}

func errHanging(format string, args ...any) error {
	return rpc.Errorf(codes.FailedPrecondition, "HANGING_TRANSACTION", "%s; %s", fmt.Sprintf(format, args...), seeRunbook)
}

func describeHanging(hanging []openTransaction) string {
	text := fmt.Sprintf("Kafka left a transaction hanging in %s from offset %d", hanging[0].partition, hanging[0].offset)
	if len(hanging) > 1 {
		text += fmt.Sprintf(" (%d partitions in all)", len(hanging))
	}
	return text
}

func abortCommand(t openTransaction) string {
	return fmt.Sprintf("kafka-transactions.sh --bootstrap-server BROKER abort --topic %s --partition %d --start-offset %d", t.partition.Topic, t.partition.Number, t.offset)
}

func errUnknownDecision(hanging []openTransaction) error {
	return errHanging("%s, and no longer knows whether the transaction was committed or aborted. To abort it, run: %s", describeHanging(hanging), abortCommand(hanging[0]))
}

func errMayNotEnd(hanging []openTransaction, decision verdict) error {
	byHand := "Do not abort it with kafka-transactions.sh, which would lose its records"
	if decision == verdictAbort {
		byHand = "Or run: " + abortCommand(hanging[0])
	}
	return errHanging("%s. The coordinator's decision was to %s it, and Shunt needs the ACL Alter or ClusterAction on the cluster to do so. "+
		"Run: kafka-acls.sh --bootstrap-server BROKER --add --allow-principal User:NAME --operation Alter --cluster. %s",
		describeHanging(hanging), decisionNames[decision], byHand)
}

// explainUnstable names the one cause of pending offsets that waiting doesn't mend.
func explainUnstable(err error) error {
	if errors.Is(err, kerr.UnstableOffsetCommit) {
		return fmt.Errorf("%w If this lasts, Kafka left a transaction hanging in %s, and Shunt needs the ACL Read on that topic to find it; %s", err, offsetsTopic, seeRunbook)
	}
	return err
}

// explainDecision adds the decision on the ingest's last transaction to an error about pending offsets.
func explainDecision(err error, last coordinatorState) error {
	if errors.Is(err, kerr.UnstableOffsetCommit) && last.complete() {
		return fmt.Errorf("%w. The state of this ingest's last transaction is %s", err, last.state)
	}
	return err
}
