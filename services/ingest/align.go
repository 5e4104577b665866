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

// Each key that changes ahead of the watermark needs a stamp, which takes memory in Redis. When the number of
// stamps reaches redis.max_stamps, the ingests align the partitions, like Flink's watermark alignment: they
// read only the partitions that trail in time, which raises the watermark. All ingests decide from the
// keeper's positions, so they agree on which partitions trail.

// alignSlack is how far a partition may be ahead of the slowest partition and still be read.
const alignSlack = time.Second

// nextTimestamps has an entry for each partition with undelivered records. The value is the timestamp of the
// first such record in milliseconds, or 0 if that is not known.
type nextTimestamps map[mark.Partition]int64

// slowest returns the partition with the oldest undelivered record. n must not be empty.
func (n nextTimestamps) slowest() mark.Partition {
	return slices.MinFunc(slices.SortedFunc(maps.Keys(n), mark.Compare), func(a, b mark.Partition) int { return cmp.Compare(n[a], n[b]) })
}

// isAhead reports whether p must wait for the slowest partition. A partition with nothing to read counts as
// being at the current time, because its new records would be that far ahead.
func (n nextTimestamps) isAhead(p, slowest mark.Partition, now time.Time) bool {
	at, lags := n[p]
	if !lags {
		at = now.UnixMilli()
	}
	return at > n[slowest]+alignSlack.Milliseconds()
}

// align decides which of the stream's partitions wait until the next check. Below redis.max_stamps, no
// partition waits. At that limit, align also raises the watermark of other ingests' partitions to their
// oldest undelivered record.
func (st *stream) align(ctx context.Context, topics kadm.TopicDetails, stored map[mark.Partition]*keeperv1.PartitionOffsets) (err error) {
	var next nextTimestamps
	if st.stampCount.Load() >= int64(st.cfg.Redis.MaxStamps) {
		if next, err = st.readNextTimestamps(ctx, topics, stored); err != nil {
			return err
		}
	}
	now, others := time.Now(), int64(math.MaxInt64)
	for p, at := range next {
		if st.progress.owned[p] == nil {
			others = min(others, at)
		}
	}
	if others != math.MaxInt64 {
		st.watermarks.raiseOthers(min(others, now.UnixMilli()))
	}
	if st.rebuilds.targets != nil {
		// A rebuilt partition waits until the others are rebuilt too. If they waited for it, nothing would move.
		maps.DeleteFunc(next, func(p mark.Partition, _ int64) bool { return !isRebuilding(stored[p]) })
	}
	var slowest mark.Partition
	if len(next) > 0 {
		slowest = next.slowest()
	}
	for p, state := range st.progress.owned {
		state.ahead.Store(len(next) > 0 && next.isAhead(p, slowest, now))
	}
	if len(next) > 0 && next[slowest] == 0 {
		st.alignErrors.Warn(st.log, "holding the partitions that are ahead", fmt.Errorf(
			"the other partitions wait for %s, which is halted or cannot be read: %d keys have changed ahead of it, and Redis remembers no more; mend that partition, or raise redis.max_stamps", slowest, st.stampCount.Load()))
	} else {
		st.alignErrors.End(st.log, "the partitions no longer wait")
	}
	return nil
}

// readNextTimestamps returns the nextTimestamps of all source partitions, including those of other ingests. A
// partition gets 0 if this stream has halted it, or if someone has edited its field in the offsets hash.
func (st *stream) readNextTimestamps(ctx context.Context, topics kadm.TopicDetails, stored map[mark.Partition]*keeperv1.PartitionOffsets) (nextTimestamps, error) {
	ends, err := kafkaconn.ListOffsets(ctx, kadm.NewClient(st.kafka).ListCommittedOffsets, kafkaconn.Partitions(topics))
	if err != nil {
		return nil, err
	}
	next, unread := nextTimestamps{}, map[mark.Partition]int64{}
	for p, end := range ends {
		switch at, own := stored[p], st.progress.owned[p]; {
		case own != nil && own.halt != nil || at.GetEdited():
			next[p] = 0
		case at.GetOffset() < end:
			next[p], unread[p] = 0, at.GetOffset()
		}
	}
	for p, timestamp := range st.timestamps.At(ctx, st.cfg, unread) {
		next[p] = max(timestamp.UnixMilli(), 0)
	}
	return next, nil
}
