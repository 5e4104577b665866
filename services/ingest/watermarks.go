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

// watermarks tracks how far in time the whole pipeline has read, as one stream
// knows it. The publisher uses that to order changes across partitions. A
// watermark that is too low only costs the publisher some work, so every doubt
// keeps a watermark where it is.
//
// Times are in milliseconds since 1970. The type does no I/O, and the stream's goroutines share it.
type watermarks struct {
	mu sync.Mutex
	// own has a time for each of the stream's partitions. The stream has sent each record that was written before.
	own map[mark.Partition]int64
	// others is such a time for all other source partitions, also for those that do not exist yet.
	others int64
	// othersEnds, if not nil, are the ends that the other partitions had at othersEndsAt, and have not all reached yet.
	othersEnds   map[mark.Partition]int64
	othersEndsAt int64
	committed    int64
}

func newWatermarks(own []mark.Partition) *watermarks {
	w := &watermarks{own: map[mark.Partition]int64{}}
	for _, p := range own {
		w.own[p] = 0
	}
	return w
}

// current returns the watermarks for the next request.
func (w *watermarks) current() *flowv1.Watermarks {
	w.mu.Lock()
	defer w.mu.Unlock()
	sent := w.others
	for _, readUntil := range w.own {
		sent = min(sent, readUntil)
	}
	return &flowv1.Watermarks{Sent: max(sent, 0), Committed: min(w.committed, max(sent, 0))}
}

func (w *watermarks) setSent(readUntil map[mark.Partition]int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.Copy(w.own, readUntil)
}

func (w *watermarks) setCommitted(watermark int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.committed = watermark
}

// raiseOthers notes that the other partitions have no unread record from before a time.
func (w *watermarks) raiseOthers(at int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.others = max(w.others, at)
}

// otherPartitions returns the topics' partitions that are not the stream's.
func (w *watermarks) otherPartitions(topics kadm.TopicDetails) []mark.Partition {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(kafkaconn.Partitions(topics), func(p mark.Partition) bool {
		_, own := w.own[p]
		return own
	})
}

// setOthersEnds notes where the other partitions ended at some time.
func (w *watermarks) setOthersEnds(at int64, ends map[mark.Partition]int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.othersEndsAt, w.othersEnds = at, ends
}

// advanceOthers moves the watermark if the keeper's positions have reached the awaited ends. It says whether none is awaited any more.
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

// updateOthersWatermark moves the watermark of the partitions that other ingests read, or
// that no ingest reads yet. topics are all source topics, as asked for at the time listed.
func (f *stream) updateOthersWatermark(ctx context.Context, listed time.Time, topics kadm.TopicDetails, stored map[mark.Partition]*keeperv1.PartitionOffsets) {
	if !f.watermarks.advanceOthers(stored) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, checkInterval)
	defer cancel()
	// Trouble with another ingest's partition is no reason to end this stream. The next check asks again.
	if ends, err := kafkaconn.ListOffsets(ctx, kadm.NewClient(f.kafka).ListEndOffsets, f.watermarks.otherPartitions(topics)); err == nil {
		f.watermarks.setOthersEnds(listed.Add(-kafkaconn.MetadataAge).UnixMilli(), ends)
		f.watermarks.advanceOthers(stored)
	}
}
