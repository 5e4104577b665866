package ingest

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

const (
	// fetchBytes bounds an answer's compressed bytes. A larger batch still comes, alone.
	fetchBytes = 1 << 20
	// How long a broker may hold a fetch that finds nothing.
	fetchWait = 500 * time.Millisecond
	// restTime is how long a partition or a broker is left alone after a passing fault.
	restTime = 100 * time.Millisecond

	readCommitted = 1
)

// lane decides what to ask of one broker, and reads its answers. It does no I/O.
type lane struct {
	// turns holds the partitions that the broker leads. It fills an answer in this
	// order, so one that was served goes to the back and none starves.
	turns []*turn
}

type turn struct {
	*cursor
	leaderEpoch int32
	restsUntil  time.Time
	served      bool
}

// request returns nil if all partitions rest.
func (l *lane) request(now time.Time) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.MaxWaitMillis, req.MinBytes, req.MaxBytes, req.IsolationLevel = int32(fetchWait.Milliseconds()), 1, fetchBytes, readCommitted
	for _, t := range l.turns {
		if now.Before(t.restsUntil) {
			req.MaxWaitMillis = int32(restTime.Milliseconds())
			continue
		}
		if n := len(req.Topics); n == 0 || req.Topics[n-1].Topic != t.Topic {
			req.Topics = append(req.Topics, kmsg.FetchRequestTopic{Topic: t.Topic, TopicID: t.topicID})
		}
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = t.Number, t.next, fetchBytes
		p.CurrentLeaderEpoch, p.LastFetchedEpoch = t.leaderEpoch, t.lastEpoch
		topic := &req.Topics[len(req.Topics)-1]
		topic.Partitions = append(topic.Partitions, p)
	}
	if len(req.Topics) == 0 {
		return nil
	}
	return req
}

// take packs an answer and moves the cursors past it. doubt is a passing fault,
// after which a leader may have moved. An error ends the stream.
func (l *lane) take(resp *kmsg.FetchResponse, now time.Time) (parcels []*parcel, doubt, err error) {
	asked, names := make(map[mark.Partition]*turn, len(l.turns)), map[[16]byte]string{}
	for _, t := range l.turns {
		asked[t.Partition], names[t.topicID], t.served = t, t.Topic, false
	}
	var pack packer
	for _, topic := range resp.Topics {
		if topic.Topic == "" { // A newer broker answers by id alone.
			topic.Topic = names[topic.TopicID]
		}
		for i := range topic.Partitions {
			answer := &topic.Partitions[i]
			t := asked[mark.Partition{Topic: topic.Topic, Number: answer.Partition}]
			switch fault := kerr.ErrorForCode(answer.ErrorCode); {
			case t == nil:
			case errors.Is(fault, kerr.OffsetOutOfRange):
				return nil, nil, change(t.String() + " no longer holds the offset asked for")
			case kerr.IsRetriable(fault):
				t.restsUntil, doubt = now.Add(restTime), fmt.Errorf("fetching %s: %w", t.Partition, fault)
			case fault != nil:
				return nil, nil, fmt.Errorf("fetching %s from Kafka: %w", t.Partition, fault)
			case answer.DivergingEpoch.EndOffset >= 0:
				return nil, nil, fmt.Errorf("%s lost records in Kafka: it was read up to offset %d, and then cut back to %d", t.Partition, t.next, answer.DivergingEpoch.EndOffset)
			default:
				from := t.next
				pack.add(t.cursor, answer)
				t.served, t.restsUntil = t.next > from, time.Time{}
			}
		}
	}
	slices.SortStableFunc(l.turns, func(a, b *turn) int { return rank(a.served) - rank(b.served) })
	return pack.finish(), doubt, nil
}

func rank(b bool) int {
	if b {
		return 1
	}
	return 0
}

// troubled says whether some partition has had no sound answer since a fault.
func (l *lane) troubled() bool {
	return slices.ContainsFunc(l.turns, func(t *turn) bool { return !t.restsUntil.IsZero() })
}
