package kafkaconn

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// ReadAt returns the committed records at the given offsets, by partition and
// offset. An offset that holds no record, or no longer does, is left out.
//
// ReadAt uses one client for all partitions, and seeks over long gaps between
// offsets. It fails if no record arrives for kafka.session_timeout, as for an
// offset at a partition's end.
func ReadAt(ctx context.Context, cfg *config.Config, offsets map[mark.Partition][]int64) (map[mark.Partition]map[int64]*kgo.Record, error) {
	l := &offsetReader{wanted: map[mark.Partition][]int64{}, found: map[mark.Partition]map[int64]*kgo.Record{}}
	starts := map[mark.Partition]int64{}
	for p, wanted := range offsets {
		if len(wanted) > 0 {
			l.wanted[p], l.found[p] = slices.Compact(slices.Sorted(slices.Values(wanted))), map[int64]*kgo.Record{}
			starts[p] = l.wanted[p][0]
		}
	}
	if len(starts) == 0 {
		return l.found, nil
	}
	var err error
	if l.client, err = openReader(cfg, starts); err != nil {
		return nil, err
	}
	defer l.client.Close()
	for len(l.wanted) > 0 {
		if err := l.poll(ctx, cfg.Kafka.SessionTimeout.AsDuration()); err != nil {
			return nil, fmt.Errorf("reading records of %s from Kafka: %w", topicNames(maps.Keys(starts)), err)
		}
	}
	return l.found, nil
}

// offsetReader is the state of one ReadAt.
type offsetReader struct {
	client *kgo.Client
	// wanted holds the offsets that are still to come, ascending. A partition with none has no entry.
	wanted map[mark.Partition][]int64
	found  map[mark.Partition]map[int64]*kgo.Record
}

// poll takes the next fetches, and moves each partition on to where its next offset lies.
func (l *offsetReader) poll(ctx context.Context, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	fetches := l.client.PollFetches(ctx)
	var seeks, outOfRange []mark.Partition
	fetches.EachPartition(func(f kgo.FetchTopicPartition) {
		if p := (mark.Partition{Topic: f.Topic, Number: f.Partition}); len(f.Records) > 0 && l.collect(p, f.Records) {
			seeks = append(seeks, p)
		}
	})
	for _, failed := range fetches.Errors() {
		p := mark.Partition{Topic: failed.Topic, Number: failed.Partition}
		switch {
		case l.found[p] != nil && l.wanted[p] == nil: // The fault lies after the partition's last offset.
		case errors.Is(failed.Err, kerr.OffsetOutOfRange):
			outOfRange = append(outOfRange, p)
		default:
			return failed.Err
		}
	}
	if err := l.dropUnretained(ctx, outOfRange); err != nil {
		return err
	}
	l.seek(append(seeks, outOfRange...))
	return nil
}

// collect keeps the wanted ones of a fetch's records. It reports whether the next
// offset is so far ahead that a seek costs less than reading on.
func (l *offsetReader) collect(p mark.Partition, records []*kgo.Record) (far bool) {
	wanted := l.wanted[p]
	for _, r := range records {
		for ; len(wanted) > 0 && wanted[0] <= r.Offset; wanted = wanted[1:] {
			if wanted[0] == r.Offset && !r.Attrs.IsControl() {
				// The client's own record would keep its whole fetch in memory.
				l.found[p][r.Offset] = &kgo.Record{
					Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Timestamp: r.Timestamp, Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value),
				}
			}
		}
	}
	l.setWanted(p, wanted)
	// A seek throws away the fetch that the client has sent meanwhile, which is about as long as this one.
	first, last := records[0].Offset, records[len(records)-1].Offset
	return len(wanted) > 0 && wanted[0]-last > 2*(last-first+1)
}

// dropUnretained forgets the offsets that lie outside what their partitions hold now.
func (l *offsetReader) dropUnretained(ctx context.Context, partitions []mark.Partition) error {
	admin := kadm.NewClient(l.client)
	starts, err := ListOffsets(ctx, admin.ListStartOffsets, partitions)
	if err != nil {
		return err
	}
	ends, err := ListOffsets(ctx, admin.ListEndOffsets, partitions)
	if err != nil {
		return err
	}
	for _, p := range partitions {
		l.setWanted(p, slices.DeleteFunc(l.wanted[p], func(offset int64) bool { return offset < starts[p] || offset >= ends[p] }))
	}
	return nil
}

func (l *offsetReader) setWanted(p mark.Partition, wanted []int64) {
	if l.wanted[p] = wanted; len(wanted) == 0 {
		delete(l.wanted, p)
		l.client.PauseFetchPartitions(map[string][]int32{p.Topic: {p.Number}})
	}
}

// seek moves the partitions to their next wanted offsets.
func (l *offsetReader) seek(partitions []mark.Partition) {
	next := map[mark.Partition]int64{}
	for _, p := range partitions {
		if wanted := l.wanted[p]; wanted != nil {
			next[p] = wanted[0]
		}
	}
	l.client.SetOffsets(byTopic(next, func(offset int64) kgo.EpochOffset { return kgo.EpochOffset{Epoch: -1, Offset: offset} }))
}
