package kafkaconn

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// ReadAt returns the committed records at the given offsets, by partition and offset. An offset that holds no
// record, or whose record Kafka has deleted, is left out.
//
// ReadAt uses one client for all partitions, and seeks over long gaps between offsets. It fails if no record
// arrives for kafka.session_timeout. That happens, for example, for an offset at a partition's end.
func ReadAt(ctx context.Context, cfg *config.Config, offsets map[mark.Partition][]int64) (map[mark.Partition]map[int64]*kgo.Record, error) {
	return ReadAtMost(ctx, cfg, offsets, math.MaxInt)
}

// ErrTooManyBytes is the error of ReadAtMost.
var ErrTooManyBytes = errors.New("the records are too large to hold at once")

// ReadAtMost is like ReadAt, but gives up with ErrTooManyBytes once the keys and values pass maxBytes.
func ReadAtMost(ctx context.Context, cfg *config.Config, offsets map[mark.Partition][]int64, maxBytes int) (map[mark.Partition]map[int64]*kgo.Record, error) {
	reader := &offsetReader{wanted: map[mark.Partition][]int64{}, found: map[mark.Partition]map[int64]*kgo.Record{}}
	starts := map[mark.Partition]int64{}
	for p, wanted := range offsets {
		if len(wanted) > 0 {
			reader.wanted[p], reader.found[p] = slices.Compact(slices.Sorted(slices.Values(wanted))), map[int64]*kgo.Record{}
			starts[p] = reader.wanted[p][0]
		}
	}
	if len(starts) == 0 {
		return reader.found, nil
	}
	var err error
	if reader.client, err = openReader(cfg, starts); err != nil {
		return nil, err
	}
	defer reader.client.Close()
	for len(reader.wanted) > 0 {
		if err := reader.poll(ctx, cfg.Kafka.SessionTimeout.AsDuration()); err != nil {
			return nil, fmt.Errorf("reading records of %s from Kafka: %w", topicNames(maps.Keys(starts)), err)
		}
		if reader.foundBytes > maxBytes {
			return nil, ErrTooManyBytes
		}
	}
	return reader.found, nil
}

// offsetReader is the state of one ReadAt.
type offsetReader struct {
	client *kgo.Client
	// wanted has the offsets that have not been read yet, in ascending order. A finished partition has no
	// entry.
	wanted map[mark.Partition][]int64
	found  map[mark.Partition]map[int64]*kgo.Record
	// foundBytes is the size of the keys and values in found.
	foundBytes int
}

// poll collects the wanted records from the next fetch responses. It then seeks in each partition whose next
// wanted offset is far ahead, or whose position was out of range.
func (reader *offsetReader) poll(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	fetches := Poll(ctx, reader.client, 0)
	var seeks, outOfRange []mark.Partition
	fetches.EachPartition(func(f kgo.FetchTopicPartition) {
		if p := (mark.Partition{Topic: f.Topic, Number: f.Partition}); len(f.Records) > 0 && reader.collect(p, f.Records) {
			seeks = append(seeks, p)
		}
	})
	for _, failed := range fetches.Errors() {
		p := mark.Partition{Topic: failed.Topic, Number: failed.Partition}
		switch {
		case reader.found[p] != nil && reader.wanted[p] == nil: // All wanted offsets of the partition have been read, so the error does not matter.
		case errors.Is(failed.Err, kerr.OffsetOutOfRange):
			outOfRange = append(outOfRange, p)
		default:
			return failed.Err
		}
	}
	if err := reader.dropUnretained(ctx, outOfRange); err != nil {
		return err
	}
	reader.seek(append(seeks, outOfRange...))
	return nil
}

// collect copies the wanted records into found. It reports whether the next wanted offset is so far ahead
// that a seek costs less than reading up to it.
func (reader *offsetReader) collect(p mark.Partition, records []*kgo.Record) (far bool) {
	wanted := reader.wanted[p]
	for _, r := range records {
		for ; len(wanted) > 0 && wanted[0] <= r.Offset; wanted = wanted[1:] {
			if wanted[0] == r.Offset && !r.Attrs.IsControl() {
				reader.foundBytes += len(r.Key) + len(r.Value)
				// The record is copied, because the original would keep its whole fetch response in memory.
				reader.found[p][r.Offset] = &kgo.Record{
					Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Timestamp: r.Timestamp, Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value),
				}
			}
		}
	}
	reader.setWanted(p, wanted)
	// A seek discards the response to the request that the client has already sent. That response has about
	// as many records as this one.
	first, last := records[0].Offset, records[len(records)-1].Offset
	return len(wanted) > 0 && wanted[0]-last > 2*(last-first+1)
}

// dropUnretained removes the wanted offsets that lie outside the partitions' current start and end offsets.
func (reader *offsetReader) dropUnretained(ctx context.Context, partitions []mark.Partition) error {
	admin := kadm.NewClient(reader.client)
	starts, err := ListOffsets(ctx, admin.ListStartOffsets, partitions)
	if err != nil {
		return err
	}
	ends, err := ListOffsets(ctx, admin.ListEndOffsets, partitions)
	if err != nil {
		return err
	}
	for _, p := range partitions {
		reader.setWanted(p, slices.DeleteFunc(reader.wanted[p], func(offset int64) bool { return offset < starts[p] || offset >= ends[p] }))
	}
	return nil
}

// setWanted replaces a partition's wanted offsets. If none remains, it stops fetching the partition.
func (reader *offsetReader) setWanted(p mark.Partition, wanted []int64) {
	if reader.wanted[p] = wanted; len(wanted) == 0 {
		delete(reader.wanted, p)
		reader.client.PauseFetchPartitions(map[string][]int32{p.Topic: {p.Number}})
	}
}

// seek moves the partitions to their next wanted offsets.
func (reader *offsetReader) seek(partitions []mark.Partition) {
	next := map[mark.Partition]int64{}
	for _, p := range partitions {
		if wanted := reader.wanted[p]; wanted != nil {
			next[p] = wanted[0]
		}
	}
	reader.client.SetOffsets(byTopic(next, func(offset int64) kgo.EpochOffset { return kgo.EpochOffset{Epoch: -1, Offset: offset} }))
}
