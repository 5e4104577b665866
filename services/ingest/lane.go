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
	// byName and names find a turn from an answer, which a newer broker gives by the topic's id alone.
	byName map[mark.Partition]*turn
	names  map[[16]byte]string
	// crowdedOut says that the last answer had no room for a partition that has more.
	crowdedOut bool
	// asked is when the last request was made.
	asked time.Time
}

func newLane(turns []*turn) *lane {
	l := &lane{turns: turns, byName: map[mark.Partition]*turn{}, names: map[[16]byte]string{}}
	slices.SortFunc(turns, func(a, b *turn) int { return mark.Compare(a.Partition, b.Partition) })
	for _, t := range turns {
		l.byName[t.Partition], l.names[t.topicID] = t, t.Topic
	}
	return l
}

type turn struct {
	*cursor
	leaderEpoch int32
	restsUntil  time.Time
	served      bool
}

// request returns nil if all partitions rest.
func (l *lane) request(now time.Time) *kmsg.FetchRequest {
	l.asked = now
	req := kmsg.NewPtrFetchRequest()
	req.MaxWaitMillis, req.MinBytes, req.MaxBytes, req.IsolationLevel = int32(fetchWait.Milliseconds()), 1, fetchBytes, readCommitted
	for _, t := range l.turns {
		if t.waits() {
			continue
		}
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
	var pack packer
	var stuck []*turn
	l.crowdedOut = false
	for _, topic := range resp.Topics {
		for i := range topic.Partitions {
			answer := &topic.Partitions[i]
			t := l.byName[mark.Partition{Topic: cmp.Or(topic.Topic, l.names[topic.TopicID]), Number: answer.Partition}]
			if t == nil {
				continue
			}
			switch fault := t.faultOf(answer); {
			case kerr.IsRetriable(fault):
				t.restsUntil, doubt = now.Add(restTime), fault
			case fault != nil:
				return nil, nil, fault
			case len(answer.RecordBatches) > 0:
				from := t.next
				pack.add(t.cursor, answer)
				if t.served = t.next > from; !t.served {
					stuck = append(stuck, t)
				}
			case t.next < answer.LastStableOffset:
				l.crowdedOut = true
			}
			// A producer's clock may be ahead. Records of an open transaction lie below the high watermark, and are still to come.
			if t.readUntil = min(t.readUntil, now.UnixMilli()); answer.ErrorCode == 0 && answer.HighWatermark == t.next {
				t.readUntil = max(t.readUntil, l.asked.UnixMilli())
			}
		}
	}
	// A batch may be cut short to leave room for others. With no others, asking again at once would spin.
	if parcels = pack.finish(); len(parcels) == 0 {
		for _, t := range stuck {
			t.restsUntil, doubt = now.Add(restTime), fmt.Errorf("the broker sends no whole record batch of %s at offset %d", t.Partition, t.next)
		}
	}
	var served []*turn
	l.turns = slices.DeleteFunc(l.turns, func(t *turn) bool {
		if !t.served {
			return false
		}
		t.served, served = false, append(served, t)
		return true
	})
	l.turns = append(l.turns, served...)
	return parcels, doubt, nil
}

// readUntil returns each cursor's readUntil.
func (l *lane) readUntil() map[mark.Partition]int64 {
	times := make(map[mark.Partition]int64, len(l.turns))
	for _, t := range l.turns {
		times[t.Partition] = t.readUntil
	}
	return times
}

func (t *turn) faultOf(answer *kmsg.FetchResponseTopicPartition) error {
	switch fault := kerr.ErrorForCode(answer.ErrorCode); {
	case errors.Is(fault, kerr.OffsetOutOfRange):
		return change(t.String() + " no longer holds the offset asked for")
	case fault != nil:
		return fmt.Errorf("fetching %s from Kafka: %w", t.Partition, fault)
	case answer.DivergingEpoch.EndOffset >= t.next:
		// The leader's log lacks our epoch, as after compaction, but has lost no offset that was read.
		t.lastEpoch = noEpoch
	case answer.DivergingEpoch.EndOffset >= 0:
		return change(fmt.Sprintf("Kafka lost records of %s, and cut it back to offset %d", t.Partition, answer.DivergingEpoch.EndOffset))
	case answer.PreferredReadReplica >= 0 && len(answer.RecordBatches) == 0:
		return fmt.Errorf("the leader of %s sends its readers to broker %d, but Shunt reads only from leaders; see the broker's replica.selector.class", t.Partition, answer.PreferredReadReplica)
	}
	return nil
}
