package ingest

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// watermarks tracks how far in time the whole pipeline has read, as far as one stream knows. The publisher
// uses the watermarks to order changes across partitions. A watermark that is too low only costs the
// publisher some work, so a watermark is not raised when anything is uncertain.
//
// Times are in milliseconds since 1970. The type does no I/O, and the stream's goroutines share it.
type watermarks struct {
	mu sync.Mutex
	// own has a watermark for each of the stream's partitions. The stream has sent every record that was
	// written to the partition before that time.
	own map[mark.Partition]int64
	// others is one watermark for all other source partitions, including those that do not exist yet.
	others int64
	// othersEnds, if not nil, has the end offsets that the other partitions had at the time othersEndsAt.
	// Once the keeper's positions have reached all of these offsets, others moves to that time.
	othersEnds   map[mark.Partition]int64
	othersEndsAt int64
	// committed is the watermark of the last fetch whose positions the keeper has stored.
	committed int64
}

func newWatermarks(own []mark.Partition) *watermarks {
	w := &watermarks{own: map[mark.Partition]int64{}}
	for _, p := range own {
		w.own[p] = 0
	}
	return w
}

// current returns the watermarks for the next fetch that the stream sends.
func (w *watermarks) current() *flowv1.Watermarks {
	w.mu.Lock()
	defer w.mu.Unlock()
	sent := w.others
	for _, watermark := range w.own {
		sent = min(sent, watermark)
	}
	return &flowv1.Watermarks{Sent: max(sent, 0), Committed: min(w.committed, max(sent, 0))}
}

// setSent updates the watermarks of some of the stream's partitions, after their records have been sent.
func (w *watermarks) setSent(partitions map[mark.Partition]int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.Copy(w.own, partitions)
}

func (w *watermarks) setCommitted(watermark int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.committed = watermark
}

// raiseOthers records that the other partitions have no unread record from before the time at.
func (w *watermarks) raiseOthers(at int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.others = max(w.others, at)
}

// otherPartitions returns the topics' partitions that the stream does not own.
func (w *watermarks) otherPartitions(topics kadm.TopicDetails) []mark.Partition {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(kafkaconn.Partitions(topics), func(p mark.Partition) bool {
		_, own := w.own[p]
		return own
	})
}

// setOthersEnds records the end offsets that the other partitions had at the time at.
func (w *watermarks) setOthersEnds(at int64, ends map[mark.Partition]int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.othersEndsAt, w.othersEnds = at, ends
}

// advanceOthers moves others to othersEndsAt, if the keeper's positions have reached all of othersEnds. It
// returns false while a partition has not reached its end offset.
func (w *watermarks) advanceOthers(stored map[mark.Partition]*keeperv1.PartitionOffsets) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for p, end := range w.othersEnds {
		if at := stored[p]; end > 0 && (at.GetEdited() || at.GetOffset() < end) {
			return false
		}
	}
	w.others, w.othersEnds = w.othersEndsAt, nil
	return true
}

// updateOthersWatermark moves the watermark of the partitions that other ingests read, or that no ingest
// reads yet. It lists their end offsets, and lists them again only after the keeper's positions have reached
// the previous ones. topics has all source topics, and listedAt is when they were requested from Kafka.
func (st *stream) updateOthersWatermark(ctx context.Context, listedAt time.Time, topics kadm.TopicDetails, stored map[mark.Partition]*keeperv1.PartitionOffsets) {
	if !st.watermarks.advanceOthers(stored) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, checkInterval)
	defer cancel()
	// An error in another ingest's partition is no reason to end this stream. The next check tries again.
	if ends, err := kafkaconn.ListOffsets(ctx, kadm.NewClient(st.kafka).ListEndOffsets, st.watermarks.otherPartitions(topics)); err == nil {
		// The list of topics may come from a cache, and then lacks the partitions created within MetadataAge.
		st.watermarks.setOthersEnds(listedAt.Add(-kafkaconn.MetadataAge).UnixMilli(), ends)
		st.watermarks.advanceOthers(stored)
	}
}
