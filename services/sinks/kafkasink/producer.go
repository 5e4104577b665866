package kafkasink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/recordbatch"
	"github.com/shunt-cdc/shunt/services/internal/wire"
)

// producer sends record batches to Kafka. One goroutine uses a producer at a time, and a producer is not used again after an error.
//
// The producer is idempotent: each record batch has a sequence number, so a broker stores a repeated record batch only once.
// A partition has at most one record batch in flight, so a repeat cannot change the order.
type producer struct {
	cfg      *config.Config
	client   *kgo.Client
	features clusterFeatures
	// transactionalID is nil for a producer without transactions.
	transactionalID *string
	// id is nil until initID has run.
	id *producerID
	// sequences has the sequence number of each partition's next record, under the current id and epoch.
	sequences map[mark.Partition]int32
	// transaction is nil while no transaction is open.
	transaction *transaction

	// Any goroutine may use these.
	throttle throttleTracker
	// transactionStart is when the latest transaction began.
	transactionStart atomic.Pointer[time.Time]
	// unanswered is set once a produce request has got no response. That request may still reach the broker.
	unanswered atomic.Bool
}

// newProducer returns a producer that has not contacted Kafka yet.
func newProducer(cfg *config.Config, features clusterFeatures, transactionalID *string, options ...kgo.Opt) (p *producer, err error) {
	p = &producer{cfg: cfg, features: features, transactionalID: transactionalID, sequences: map[mark.Partition]int32{}}
	p.client, err = kafkaconn.Open(cfg, append(options, kgo.MaxVersions(features.requestVersions()), kgo.WithHooks(&p.throttle))...)
	return p, err
}

// withDeadline returns a context for one step. The context ends after the transaction's timeout, because the transaction cannot commit after that.
func (p *producer) withDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, p.cfg.Kafka.SessionTimeout.AsDuration())
}

// send returns once the brokers have confirmed all record batches. It takes over their memory.
// A transactional producer begins a transaction if none is open.
func (p *producer) send(ctx context.Context, partitions []*partitionBatches) error {
	if len(partitions) == 0 {
		return nil
	}
	if p.transactionalID != nil {
		if err := p.begin(ctx); err != nil {
			return err
		}
	}
	ctx, cancel := p.withDeadline(ctx)
	defer cancel()
	var err error
	if p.transactionalID != nil {
		err = p.addPartitions(ctx, partitions)
	} else if p.id == nil {
		err = p.initID(ctx)
	}
	if err != nil {
		return fmt.Errorf("producing to Kafka: %w", err)
	}
	// The timestamps must not be older than the transaction, or a hanging transaction could be taken for an earlier one.
	now := time.Now()
	identity := recordbatch.Producer{ID: p.id.id, Epoch: p.id.epoch, Transactional: p.transactionalID != nil}
	for _, partition := range partitions {
		for _, batch := range partition.batches {
			p.sequences[partition.id()] = recordbatch.Complete(batch, identity, p.sequences[partition.id()], now)
		}
	}
	return p.sendWithRetries(ctx, partitions)
}

// sendWithRetries looks up the leaders again after each transient error, and sends what is left.
func (p *producer) sendWithRetries(ctx context.Context, partitions []*partitionBatches) error {
	maxAge := metadataMaxAge
	var transientErr error
	for wait := 2 * time.Millisecond; ctx.Err() == nil; wait = min(2*wait, 100*time.Millisecond) {
		// If the lookup fails, the known leaders may still be right. If they are not, sending fails with a better explanation.
		if err := refreshMetadata(ctx, p.client, topicsOf(partitions), maxAge); errors.Is(err, errTopicRecreated) {
			return err
		}
		transient, err := p.sendToLeaders(ctx, partitions)
		if partitions = withoutSent(partitions); err != nil || len(partitions) == 0 {
			return err
		}
		if ctx.Err() == nil || transientErr == nil {
			transientErr = transient
		}
		maxAge = 0
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return ctx.Err()
	}
	return fmt.Errorf("producing to Kafka: the brokers did not confirm within %s: %w", p.cfg.Kafka.SessionTimeout.AsDuration(), cmp.Or(transientErr, ctx.Err()))
}

func withoutSent(partitions []*partitionBatches) []*partitionBatches {
	return slices.DeleteFunc(partitions, func(p *partitionBatches) bool { return len(p.batches) == 0 })
}

func topicsOf(partitions []*partitionBatches) []*topicInfo {
	topics := make([]*topicInfo, len(partitions))
	for i, p := range partitions {
		topics[i] = p.topic
	}
	return topics
}

// sendToLeaders sends to all leaders at the same time, and removes each confirmed record batch from its partition.
// transientErr says why some record batches are left. err is a refusal that no retry can change.
func (p *producer) sendToLeaders(ctx context.Context, partitions []*partitionBatches) (transientErr, err error) {
	byLeader := map[int32][]*partitionBatches{}
	for _, partition := range partitions {
		if leader := partition.topic.metadata.Load().leaders[partition.partition]; leader >= 0 {
			byLeader[leader] = append(byLeader[leader], partition)
		} else {
			transientErr = fmt.Errorf("%s: %w", partition.id(), kerr.LeaderNotAvailable)
		}
	}
	var running sync.WaitGroup
	var mu sync.Mutex
	for leader, led := range byLeader {
		running.Go(func() {
			var transient, fatal error
			for ; len(led) > 0 && transient == nil && fatal == nil; led = withoutSent(led) {
				transient, fatal = p.sendRequest(ctx, p.client.Broker(int(leader)), led)
			}
			mu.Lock()
			defer mu.Unlock()
			transientErr, err = cmp.Or(transientErr, transient), cmp.Or(err, fatal)
		})
	}
	running.Wait()
	return transientErr, err
}

// maxRequestBytes is far below socket.request.max.bytes, which is 100 MiB by default. A larger record batch has a request of its own.
// The smallest round must fit in one request, or under a quota its second request would wait past the transaction's timeout.
const maxRequestBytes = 8 << 20

// sendRequest sends one produce request, with the first record batch of each partition. A request can't have two record batches of one partition.
func (p *producer) sendRequest(ctx context.Context, leader *kgo.Broker, partitions []*partitionBatches) (transientErr, err error) {
	req := kmsg.NewPtrProduceRequest()
	req.TransactionID, req.Acks, req.TimeoutMillis = p.transactionalID, -1, int32(kafkaconn.RequestTimeout.Milliseconds())
	unconfirmed, topicIndexes, size := map[mark.Partition]*partitionBatches{}, map[*topicInfo]int{}, 0
	for _, partition := range partitions {
		if size += len(partition.batches[0]); size > maxRequestBytes && len(unconfirmed) > 0 {
			break
		}
		i, listed := topicIndexes[partition.topic]
		if !listed {
			i, topicIndexes[partition.topic] = len(req.Topics), len(req.Topics)
			req.Topics = append(req.Topics, kmsg.ProduceRequestTopic{Topic: partition.topic.name, TopicID: partition.topic.metadata.Load().id})
		}
		req.Topics[i].Partitions = append(req.Topics[i].Partitions, kmsg.ProduceRequestTopicPartition{Partition: partition.partition, Records: partition.batches[0]})
		unconfirmed[partition.id()] = partition
	}
	resp, err := req.RequestWith(ctx, leader)
	if err != nil {
		p.unanswered.Store(true)
		return err, nil
	}
	// From version 13 on, a response identifies a topic only by its id.
	names := map[[16]byte]string{}
	for _, topic := range req.Topics {
		names[topic.TopicID] = topic.Topic
	}
	for _, topic := range resp.Topics {
		for _, result := range topic.Partitions {
			id := mark.Partition{Topic: cmp.Or(topic.Topic, names[topic.TopicID]), Number: result.Partition}
			partition := unconfirmed[id]
			delete(unconfirmed, id)
			switch refusal := kerr.ErrorForCode(result.ErrorCode); {
			case partition == nil:
			case refusal == nil || errors.Is(refusal, kerr.DuplicateSequenceNumber):
				wire.Release(partition.batches[0])
				partition.batches[0], partition.batches = nil, partition.batches[1:]
			case kafkaconn.IsTransient(refusal) && !errors.Is(refusal, kerr.CorruptMessage):
				transientErr = fmt.Errorf("%s: %w", id, refusal)
			default:
				err = cmp.Or(err, fmt.Errorf("producing to Kafka topic %s: %w", id.Topic, refusal))
			}
		}
	}
	for id := range unconfirmed {
		return transientErr, cmp.Or(err, fmt.Errorf("producing to Kafka: the broker's response leaves out %s", id))
	}
	return transientErr, err
}
