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

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

// hangingResolver finds and ends the group's hanging transactions before a producer starts.
//
// If a partition has no leader when a transaction ends, the coordinator writes no marker to that partition, but still counts the
// transaction as ended. The transaction then hangs in the partition. The producer's next marker in the partition would end the
// hanging transaction too, and could commit records that were aborted, or abort records that were committed.
//
// Only the coordinator knows whether the decision was to commit or to abort. The coordinator forgets
// the decision when a new producer starts under the transactional id, so the resolver must run first.
type hangingResolver struct {
	cfg      *config.Config
	log      *slog.Logger
	admin    *kgo.Client
	features clusterFeatures
	// transactionalID is the id of the producer that is about to start. The methods call it the own id.
	transactionalID string
	// outputTopics matches the topics that the pipeline may have written to.
	outputTopics *regexp.Regexp
}

// errRetryLater makes kafkaconn.Retry try again. Users see its text if the retries run out of time.
var errRetryLater = kerr.ConcurrentTransactions

// newHangingResolver returns a resolver for the producer with the given transactional id. templates are the topic templates of the routes.
func newHangingResolver(ctx context.Context, cfg *config.Config, log *slog.Logger, admin *kgo.Client, transactionalID string, templates []string) (*hangingResolver, error) {
	features, err := readFeatures(ctx, admin)
	if err != nil {
		return nil, fmt.Errorf("reaching Kafka: %w", err)
	}
	outputTopics := kafkaconn.TopicPattern(append([]string{cfg.OwnTopic("{purpose}")}, templates...)...)
	return &hangingResolver{cfg, log, admin, features, transactionalID, outputTopics}, nil
}

// resolveAll returns once no transaction of the group hangs, and the own id has no open transaction. It returns the state of the own id.
// It does nothing on a cluster that cannot describe transactions.
func (r *hangingResolver) resolveAll(ctx context.Context) (own coordinatorState, err error) {
	if !r.features.describesTransactions {
		return own, nil
	}
	var unreadable []mark.Partition
	err = kafkaconn.Retry(ctx, func() error {
		partitions, err := listPartitions(ctx, r.admin, r.cfg.Kafka.Group, func(topic string) bool {
			return r.outputTopics.MatchString(topic) && r.cfg.SourceOf(topic) == nil
		})
		if err != nil {
			return err
		}
		var open []openTransaction
		if open, unreadable, err = listOpenTransactions(ctx, r.admin, partitions); err != nil {
			return err
		}
		// Every partition's leader has just responded, so the markers of an abort can reach all partitions.
		if own, err = r.abortOwnTransaction(ctx); err != nil || len(open) == 0 {
			return err
		}
		return r.resolveOpen(ctx, open)
	})
	if err == nil && own.state == stateCompleteAbort {
		err = r.awaitStableOffsets(ctx, unreadable)
	}
	if err != nil && rpc.Reason(err) == "" {
		err = errSearchFailed(err)
	}
	return own, err
}

// abortOwnTransaction makes the coordinator abort the transaction that an earlier producer of the own id
// left open. It returns errRetryLater until the id's last transaction has ended.
func (r *hangingResolver) abortOwnTransaction(ctx context.Context) (coordinatorState, error) {
	states, err := describeTransactions(ctx, r.admin, r.transactionalID)
	own := states[r.transactionalID]
	if err != nil || own.state != stateOngoing && !own.ending() {
		return own, err
	}
	if own.state == stateOngoing {
		// The first InitProducerID request only fences the old producer and aborts its transaction. The client's
		// ProducerID method would then send a second request, which makes the coordinator forget the decision.
		req := kmsg.NewPtrInitProducerIDRequest()
		req.TransactionalID, req.TransactionTimeoutMillis = &r.transactionalID, int32(r.cfg.Kafka.SessionTimeout.AsDuration().Milliseconds())
		resp, err := req.RequestWith(ctx, r.admin)
		if err == nil {
			err = kerr.ErrorForCode(resp.ErrorCode)
		}
		if err != nil {
			return own, err
		}
	}
	return own, errRetryLater
}

// resolveOpen ends each of the open transactions that hangs and belongs to the group.
func (r *hangingResolver) resolveOpen(ctx context.Context, open []openTransaction) error {
	owners, err := listPossibleOwners(ctx, r.admin, r.cfg.Kafka.Group, open)
	if err != nil || len(owners) == 0 {
		return err
	}
	var partitions []mark.Partition
	for _, t := range open {
		partitions = append(partitions, t.partition)
	}
	// The coordinator's state is read before and after the open transactions are listed again.
	// A transaction counts as hanging only if the two states are equal. Otherwise its producer may be active.
	before, err := describeTransactions(ctx, r.admin, owners...)
	if err != nil {
		return err
	}
	if open, _, err = listOpenTransactions(ctx, r.admin, partitions); err != nil {
		return err
	}
	after, err := describeTransactions(ctx, r.admin, owners...)
	if err != nil {
		return err
	}
	var firstErr error
	for _, id := range owners {
		byStatus := map[transactionStatus][]openTransaction{}
		for _, t := range open {
			if state, known := before[id]; known && state.mayOwn(t) {
				status := classify(t, state, after[id], r.features.transactionVersion2)
				byStatus[status] = append(byStatus[status], t)
			}
		}
		if err := r.resolveByStatus(ctx, id, byStatus); firstErr == nil {
			firstErr = err
		}
	}
	return firstErr
}

// resolveByStatus ends the hanging transactions of one transactional id, unless the id belongs to another group.
// It fails if the coordinator has forgotten the decision for one of those transactions.
func (r *hangingResolver) resolveByStatus(ctx context.Context, id string, byStatus map[transactionStatus][]openTransaction) error {
	if len(byStatus[statusEnding]) > 0 {
		return errRetryLater
	}
	if delete(byStatus, statusLive); len(byStatus) == 0 {
		return nil
	}
	if id != r.transactionalID {
		groups, err := kadm.NewClient(r.admin).ListGroups(ctx)
		if err != nil || !isGroupsTransactionalID(id, r.cfg.Kafka.Group, groups.Groups()) {
			return err
		}
	}
	for _, decision := range []transactionStatus{statusHangingCommit, statusHangingAbort} {
		if err := r.writeMarkers(ctx, id, byStatus[decision], decision); err != nil {
			return err
		}
	}
	if unknown := byStatus[statusHangingUnknown]; len(unknown) > 0 {
		return errUnknownDecision(unknown)
	}
	return nil
}

// writeMarkers writes a commit or abort marker to each partition in which a transaction hangs.
func (r *hangingResolver) writeMarkers(ctx context.Context, id string, hanging []openTransaction, decision transactionStatus) error {
	// Each partition gets its own request. The partitions' coordinator epochs can differ, so each partition needs
	// its own marker, and a response identifies a marker only by the producer id, which the markers share.
	for _, t := range hanging {
		req := kmsg.NewPtrWriteTxnMarkersRequest()
		// The marker has the hanging transaction's epoch. So if the marker arrives after a newer producer has written, the leader refuses the marker.
		req.Markers = []kmsg.WriteTxnMarkersRequestMarker{{
			ProducerID: t.id, ProducerEpoch: t.epoch, CoordinatorEpoch: max(t.coordinatorEpoch, 0), Committed: decision == statusHangingCommit,
			Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: t.partition.Topic, Partitions: []int32{t.partition.Number}}},
		}}
		resp, err := req.RequestWith(ctx, r.admin)
		if err == nil {
			err = markerError(resp)
		}
		switch {
		case errors.Is(err, kerr.ClusterAuthorizationFailed):
			return errMissingClusterACL(hanging, decision)
		case errors.Is(err, kerr.InvalidProducerEpoch): // Another stream has ended the transaction first.
			return errRetryLater
		case err != nil:
			return fmt.Errorf("ending the transaction that hangs in %s: %w", t.partition, err)
		}
		r.log.Warn("ended a hanging transaction", "decision", decisionNames[decision], "transactional_id", id, "epoch", t.epoch, "partition", t.partition, "offset", t.startOffset)
	}
	return nil
}

// markerError returns the error in the response to a request for one marker in one partition.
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

// awaitStableOffsets is the fallback for partitions in which Shunt may not list the open transactions. It waits until each partition's
// last stable offset has reached the current end offset. By then every transaction that was open has ended, whichever producer wrote it.
func (r *hangingResolver) awaitStableOffsets(ctx context.Context, partitions []mark.Partition) error {
	partitions = slices.DeleteFunc(partitions, func(p mark.Partition) bool { return p.Topic == offsetsTopic })
	admin := kadm.NewClient(r.admin)
	ends, err := kafkaconn.ListOffsets(ctx, admin.ListEndOffsets, partitions)
	if err != nil {
		return err
	}
	var unstableErr error
	err = kafkaconn.Retry(ctx, func() error {
		stable, err := kafkaconn.ListOffsets(ctx, admin.ListCommittedOffsets, partitions)
		if err != nil {
			return err
		}
		for _, p := range partitions {
			if stable[p] < ends[p] {
				unstableErr = errMissingReadACL(p, stable[p])
				return errRetryLater
			}
		}
		return nil
	})
	if err != nil && unstableErr != nil {
		return unstableErr
	}
	return err
}
