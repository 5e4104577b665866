package ingest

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
	// fetchMaxBytes bounds an answer's compressed bytes. A larger batch still comes, alone.
	fetchMaxBytes = 1 << 20
	// How long a broker may hold a fetch that finds nothing.
	fetchMaxWait = 500 * time.Millisecond
	// retryBackoff is how long a partition or a broker is left alone after a passing fault.
	retryBackoff = 100 * time.Millisecond

	readCommitted = 1
)

// brokerFetcher decides what to ask of one broker, and reads its answers. It does no I/O.
type brokerFetcher struct {
	// partitions holds the partitions that the broker leads. It fills an answer in this
	// order, so one that was served goes to the back and none starves.
	partitions []*partitionFetch
	// byPartition and names find a turn from an answer, which a newer broker gives by the topic's id alone.
	byPartition map[mark.Partition]*partitionFetch
	topicNames  map[[16]byte]string
	// responseFull says that the last answer had no room for a partition that has more.
	responseFull bool
	// requestedAt is when the last request was made.
	requestedAt time.Time
}

func newBrokerFetcher(turns []*partitionFetch) *brokerFetcher {
	l := &brokerFetcher{partitions: turns, byPartition: map[mark.Partition]*partitionFetch{}, topicNames: map[[16]byte]string{}}
	slices.SortFunc(turns, func(a, b *partitionFetch) int { return mark.Compare(a.Partition, b.Partition) })
	for _, t := range turns {
		l.byPartition[t.Partition], l.topicNames[t.TopicID] = t, t.Topic
	}
	return l
}

type partitionFetch struct {
	*Cursor
	leaderEpoch int32
	retryAt     time.Time
	served      bool
}

// nextRequest returns nil if all partitions rest.
func (l *brokerFetcher) nextRequest(now time.Time) *kmsg.FetchRequest {
	l.requestedAt = now
	req := kmsg.NewPtrFetchRequest()
	req.MaxWaitMillis, req.MinBytes, req.MaxBytes, req.IsolationLevel = int32(fetchMaxWait.Milliseconds()), 1, fetchMaxBytes, readCommitted
	for _, t := range l.partitions {
		if t.suspended() {
			continue
		}
		if now.Before(t.retryAt) {
			req.MaxWaitMillis = int32(retryBackoff.Milliseconds())
			continue
		}
		if n := len(req.Topics); n == 0 || req.Topics[n-1].Topic != t.Topic {
			req.Topics = append(req.Topics, kmsg.FetchRequestTopic{Topic: t.Topic, TopicID: t.TopicID})
		}
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = t.Number, t.Offset, fetchMaxBytes
		p.CurrentLeaderEpoch, p.LastFetchedEpoch = t.leaderEpoch, t.LastEpoch
		topic := &req.Topics[len(req.Topics)-1]
		topic.Partitions = append(topic.Partitions, p)
	}
	if len(req.Topics) == 0 {
		return nil
	}
	return req
}

// handleResponse packs an answer and moves the cursors past it. doubt is a passing fault,
// after which a leader may have moved. An error ends the stream.
func (l *brokerFetcher) handleResponse(resp *kmsg.FetchResponse, now time.Time) (parcels []*Message, doubt, err error) {
	var pack packer
	var stuck []*partitionFetch
	l.responseFull = false
	for _, topic := range resp.Topics {
		for i := range topic.Partitions {
			answer := &topic.Partitions[i]
			t := l.byPartition[mark.Partition{Topic: cmp.Or(topic.Topic, l.topicNames[topic.TopicID]), Number: answer.Partition}]
			if t == nil {
				continue
			}
			switch fault := t.checkResponse(answer); {
			case kerr.IsRetriable(fault):
				t.retryAt, doubt = now.Add(retryBackoff), fault
			case fault != nil:
				return nil, nil, fault
			case len(answer.RecordBatches) > 0:
				from := t.Offset
				pack.add(t.Cursor, answer)
				if t.served = t.Offset > from; !t.served {
					stuck = append(stuck, t)
				}
			case t.Offset < answer.LastStableOffset:
				l.responseFull = true
			}
			// A producer's clock may be ahead. Records of an open transaction lie below the high watermark, and are still to come.
			if t.watermark = min(t.watermark, now.UnixMilli()); answer.ErrorCode == 0 && answer.HighWatermark == t.Offset {
				t.watermark = max(t.watermark, l.requestedAt.UnixMilli())
			}
		}
	}
	// A batch may be cut short to leave room for others. With no others, asking again at once would spin.
	if parcels = pack.finish(); len(parcels) == 0 {
		for _, t := range stuck {
			t.retryAt, doubt = now.Add(retryBackoff), fmt.Errorf("the broker sends no whole record batch of %s at offset %d", t.Partition, t.Offset)
		}
	}
	var served []*partitionFetch
	l.partitions = slices.DeleteFunc(l.partitions, func(t *partitionFetch) bool {
		if !t.served {
			return false
		}
		t.served, served = false, append(served, t)
		return true
	})
	l.partitions = append(l.partitions, served...)
	return parcels, doubt, nil
}

// watermarks returns each cursor's readUntil.
func (l *brokerFetcher) watermarks() map[mark.Partition]int64 {
	times := make(map[mark.Partition]int64, len(l.partitions))
	for _, t := range l.partitions {
		times[t.Partition] = t.watermark
	}
	return times
}

func (t *partitionFetch) checkResponse(answer *kmsg.FetchResponseTopicPartition) error {
	switch fault := kerr.ErrorForCode(answer.ErrorCode); {
	case errors.Is(fault, kerr.OffsetOutOfRange):
		return reopenReason(t.String() + " no longer holds the offset asked for")
	case fault != nil:
		return fmt.Errorf("fetching %s from Kafka: %w", t.Partition, fault)
	case answer.DivergingEpoch.EndOffset >= t.Offset:
		// The leader's log lacks our epoch, as after compaction, but has lost no offset that was read.
		t.LastEpoch = noEpoch
	case answer.DivergingEpoch.EndOffset >= 0:
		return reopenReason(fmt.Sprintf("Kafka lost records of %s, and cut it back to offset %d", t.Partition, answer.DivergingEpoch.EndOffset))
	case answer.PreferredReadReplica >= 0 && len(answer.RecordBatches) == 0:
		return fmt.Errorf("the leader of %s sends its readers to broker %d, but Shunt reads only from leaders; see the broker's replica.selector.class", t.Partition, answer.PreferredReadReplica)
	}
	return nil
}
