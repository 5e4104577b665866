package ingest

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// Each key that changes ahead of the watermark takes memory in Redis, for its stamp. At
// redis.max_stamps, the ingests align the partitions: they read only those that trail, which
// raises the watermark. All ingests judge by the keeper's positions, so they agree on which trail.

// alignSlack is how far a partition may be ahead of the last one, and still count as trailing.
const alignSlack = time.Second

// nextTimestamps has, for each partition with undelivered records, the first one's timestamp in milliseconds, or 0 if that is not known.
type nextTimestamps map[mark.Partition]int64

// slowest returns the partition that trails most. There must be one.
func (n nextTimestamps) slowest() mark.Partition {
	return slices.MinFunc(slices.SortedFunc(maps.Keys(n), mark.Compare), func(a, b mark.Partition) int { return cmp.Compare(n[a], n[b]) })
}

// isAhead says whether a partition must wait for the last. One with nothing to read waits too, as its new records would be ahead.
func (n nextTimestamps) isAhead(p, last mark.Partition, now time.Time) bool {
	at, lags := n[p]
	if !lags {
		at = now.UnixMilli()
	}
	return at > n[last]+alignSlack.Milliseconds()
}

// align decides which of the stream's partitions wait until the next check.
func (f *stream) align(ctx context.Context, topics kadm.TopicDetails, stored map[mark.Partition]*keeperv1.PartitionOffsets) (err error) {
	var next nextTimestamps
	if f.stampCount.Load() >= int64(f.cfg.Redis.MaxStamps) {
		if next, err = f.readNextTimestamps(ctx, topics, stored); err != nil {
			return err
		}
	}
	now, others := time.Now(), int64(math.MaxInt64)
	for p, at := range next {
		if f.progress.owned[p] == nil {
			others = min(others, at)
		}
	}
	if others != math.MaxInt64 {
		f.watermarks.raiseOthers(min(others, now.UnixMilli()))
	}
	if f.rebuilds.targets != nil { // A partition that has been rebuilt waits for the others, so they must not wait for it.
		maps.DeleteFunc(next, func(p mark.Partition, _ int64) bool { return !isRebuilding(stored[p]) })
	}
	var last mark.Partition
	if len(next) > 0 {
		last = next.slowest()
	}
	for p, t := range f.progress.owned {
		t.ahead.Store(len(next) > 0 && next.isAhead(p, last, now))
	}
	if len(next) > 0 && next[last] == 0 {
		f.alignErrors.Warn(f.log, "holding the partitions that are ahead", fmt.Errorf(
			"the other partitions wait for %s, which is halted or cannot be read: %d keys have changed ahead of it, and Redis remembers no more; mend that partition, or raise redis.max_stamps", last, f.stampCount.Load()))
	} else {
		f.alignErrors.End(f.log, "the partitions no longer wait")
	}
	return nil
}

func (f *stream) readNextTimestamps(ctx context.Context, topics kadm.TopicDetails, stored map[mark.Partition]*keeperv1.PartitionOffsets) (nextTimestamps, error) {
	ends, err := kafkaconn.ListOffsets(ctx, kadm.NewClient(f.kafka).ListCommittedOffsets, kafkaconn.Partitions(topics))
	if err != nil {
		return nil, err
	}
	next, unread := nextTimestamps{}, map[mark.Partition]int64{}
	for p, end := range ends {
		switch at, own := stored[p], f.progress.owned[p]; {
		case own != nil && own.halt != nil || at.GetEdited():
			next[p] = 0
		case at.GetOffset() < end:
			next[p], unread[p] = 0, at.GetOffset()
		}
	}
	for p, timestamp := range f.timestamps.At(ctx, f.cfg, unread) {
		next[p] = max(timestamp.UnixMilli(), 0)
	}
	return next, nil
}
