package fetch

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

const (
	// fetchMaxBytes bounds the compressed size of a fetch response. The broker still returns a larger record
	// batch, alone in its response.
	fetchMaxBytes = 2 << 20
	// partitionMaxBytes is the bound for one partition's part of a response.
	partitionMaxBytes = 1 << 20
	// fetchMaxWait is how long a broker may wait for records before it responds with none.
	fetchMaxWait = 500 * time.Millisecond
	// retryBackoff is how long a partition or a broker is not fetched from after a transient error.
	retryBackoff = 100 * time.Millisecond

	// readCommitted is the protocol's number for the isolation level read_committed.
	readCommitted = 1
)

// brokerFetcher builds the fetch requests for one broker, and handles the responses. It does no I/O:
// Fetcher.fetchLoop sends the requests.
type brokerFetcher struct {
	// partitions are those that the broker leads, in the order of the next request. The broker fills its
	// response in that order. So a partition that got records moves to the end, and no partition starves.
	partitions []*partitionFetch
	// byPartition and topicNames find the partitionFetch for a part of a response. Newer brokers identify a
	// topic only by its id.
	byPartition map[mark.Partition]*partitionFetch
	topicNames  map[[16]byte]string
	// responseFull is true if the last response had no room for a partition that has unread records.
	responseFull bool
	// requestedAt is when the last request was built.
	requestedAt time.Time
}

func newBrokerFetcher(partitions []*partitionFetch) *brokerFetcher {
	b := &brokerFetcher{partitions: partitions, byPartition: map[mark.Partition]*partitionFetch{}, topicNames: map[[16]byte]string{}}
	slices.SortFunc(partitions, func(x, y *partitionFetch) int { return mark.Compare(x.Partition, y.Partition) })
	for _, p := range partitions {
		b.byPartition[p.Partition], b.topicNames[p.TopicID] = p, p.Topic
	}
	return b
}

// partitionFetch is a partition's cursor, plus the state that lasts only until a leader changes.
type partitionFetch struct {
	*Cursor
	leaderEpoch int32
	// retryAt is when the backoff after a transient error ends.
	retryAt time.Time
	// served is true, during handleResponse, if the response has moved the cursor.
	served bool
}

// nextRequest builds the next fetch request. It returns nil if every partition is suspended or in backoff.
func (b *brokerFetcher) nextRequest(now time.Time) *kmsg.FetchRequest {
	b.requestedAt = now
	req := kmsg.NewPtrFetchRequest()
	req.MaxWaitMillis, req.MinBytes, req.MaxBytes, req.IsolationLevel = int32(fetchMaxWait.Milliseconds()), 1, fetchMaxBytes, readCommitted
	for _, p := range b.partitions {
		if p.suspended() {
			continue
		}
		if now.Before(p.retryAt) {
			req.MaxWaitMillis = int32(retryBackoff.Milliseconds())
			continue
		}
		if n := len(req.Topics); n == 0 || req.Topics[n-1].Topic != p.Topic {
			req.Topics = append(req.Topics, kmsg.FetchRequestTopic{Topic: p.Topic, TopicID: p.TopicID})
		}
		part := kmsg.NewFetchRequestTopicPartition()
		part.Partition, part.FetchOffset, part.PartitionMaxBytes = p.Number, p.Offset, partitionMaxBytes
		part.CurrentLeaderEpoch, part.LastFetchedEpoch = p.leaderEpoch, p.LastEpoch
		topic := &req.Topics[len(req.Topics)-1]
		topic.Partitions = append(topic.Partitions, part)
	}
	if len(req.Topics) == 0 {
		return nil
	}
	return req
}

// handleResponse packs a fetch response into messages, and moves the cursors past the packed records.
// transientErr is a problem with one partition, whose leader may have moved; the messages are still valid.
// err ends the stream.
func (b *brokerFetcher) handleResponse(resp *kmsg.FetchResponse, now time.Time) (messages []*Message, transientErr, err error) {
	var pack packer
	var stuck []*partitionFetch
	b.responseFull = false
	for _, topic := range resp.Topics {
		for i := range topic.Partitions {
			part := &topic.Partitions[i]
			p := b.byPartition[mark.Partition{Topic: cmp.Or(topic.Topic, b.topicNames[topic.TopicID]), Number: part.Partition}]
			if p == nil {
				continue
			}
			switch partErr := p.checkResponse(part); {
			case kerr.IsRetriable(partErr):
				p.retryAt, transientErr = now.Add(retryBackoff), partErr
			case partErr != nil:
				return nil, nil, partErr
			case len(part.RecordBatches) > 0:
				from := p.Offset
				pack.add(p.Cursor, part)
				if p.served = p.Offset > from; !p.served {
					stuck = append(stuck, p)
				}
			case p.Offset < part.LastStableOffset:
				b.responseFull = true
			}
			// A producer's clock may be ahead, so the watermark is capped at the current time. A partition
			// that is read to its end has no unread record from before the request. That end must be the high
			// watermark, not the last stable offset: the records of an open transaction lie between the two,
			// and are still to come.
			if p.watermark = min(p.watermark, now.UnixMilli()); part.ErrorCode == 0 && part.HighWatermark == p.Offset {
				p.watermark = max(p.watermark, b.requestedAt.UnixMilli())
			}
		}
	}
	// The broker may cut a record batch short to leave room for other partitions, and the next request then
	// gets it. But if the response has no whole record batch at all, an immediate retry would be a busy loop.
	if messages = pack.finish(); len(messages) == 0 {
		for _, p := range stuck {
			p.retryAt, transientErr = now.Add(retryBackoff), fmt.Errorf("the broker sends no whole record batch of %s at offset %d", p.Partition, p.Offset)
		}
	}
	var served []*partitionFetch
	b.partitions = slices.DeleteFunc(b.partitions, func(p *partitionFetch) bool {
		if !p.served {
			return false
		}
		p.served, served = false, append(served, p)
		return true
	})
	b.partitions = append(b.partitions, served...)
	return messages, transientErr, nil
}

// watermarks returns the watermark of each partition's cursor.
func (b *brokerFetcher) watermarks() map[mark.Partition]int64 {
	times := make(map[mark.Partition]int64, len(b.partitions))
	for _, p := range b.partitions {
		times[p.Partition] = p.watermark
	}
	return times
}

// checkResponse returns the error that the partition's part of a fetch response reports or implies, or nil.
func (p *partitionFetch) checkResponse(part *kmsg.FetchResponseTopicPartition) error {
	switch err := kerr.ErrorForCode(part.ErrorCode); {
	case errors.Is(err, kerr.OffsetOutOfRange):
		return LogChangedError(p.String() + " no longer holds the offset asked for")
	case err != nil:
		return fmt.Errorf("fetching %s from Kafka: %w", p.Partition, err)
	case part.DivergingEpoch.EndOffset >= p.Offset:
		// The leader's log lacks the cursor's epoch, as after compaction, but it has lost no offset that was
		// read. The next request is sent without an epoch.
		p.LastEpoch = noEpoch
	case part.DivergingEpoch.EndOffset >= 0:
		return LogChangedError(fmt.Sprintf("Kafka lost records of %s, and cut it back to offset %d", p.Partition, part.DivergingEpoch.EndOffset))
	case part.PreferredReadReplica >= 0 && len(part.RecordBatches) == 0:
		return fmt.Errorf("the leader of %s sends its readers to broker %d, but Shunt reads only from leaders; see the broker's replica.selector.class", p.Partition, part.PreferredReadReplica)
	}
	return nil
}
