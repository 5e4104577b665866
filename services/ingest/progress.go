package ingest

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	ingestv1 "github.com/shunt-cdc/shunt/gen/shunt/ingest/v1"
	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/ingest/resume"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// The window bounds what is sent but not acked, and so what a crash makes us
// read again. It holds no data: gRPC's flow control is what bounds memory.
const (
	windowBytes   = 192 << 20
	windowFetches = 4096
)

// partitionState is one owned partition of a stream. Only its last four fields change once the stream has begun.
type partitionState struct {
	topicID [16]byte
	// opened is what the keeper had when the stream began, or nil.
	opened *keeperv1.PartitionOffsets
	halt   *ingestv1.Halt
	// Every sink holds what lies below acked, and the keeper knows that of committed.
	acked, committed int64
	// ackedEpoch is the epoch of a position at acked.
	ackedEpoch mark.Epoch
	// ahead is true while the partition waits for those that trail.
	ahead atomic.Bool
}

func (t *partitionState) start(opened *keeperv1.PartitionOffsets, halt *ingestv1.Halt) {
	t.opened, t.halt, t.acked = opened, halt, opened.GetOffset()
	if halt == nil {
		lowest := resume.Lowest(opened)
		t.acked, t.ackedEpoch = lowest.Offset, lowest.Epoch
	}
	t.committed = t.acked
}

func (t *partitionState) readable() bool { return t.opened != nil && t.halt == nil }

// positions returns each sink's position: one that began further on stays there until reading passes it.
func (t *partitionState) positions(p mark.Partition) *flowv1.PartitionPositions {
	positions := &flowv1.PartitionPositions{Topic: p.Topic, Partition: p.Number, Sinks: map[string]*flowv1.Position{}}
	for name, start := range t.opened.Sinks {
		if positions.Sinks[name] = start; t.acked > start.Offset {
			positions.Sinks[name] = mark.Position{Timeline: start.Timeline, Offset: t.acked, Epoch: t.ackedEpoch}.Proto()
		}
	}
	return positions
}

type sentFetch struct {
	sequence   uint64
	sentAt     time.Time
	bytes      int
	partitions []*flowv1.PartitionData
	// firstTimestamps has the timestamp of each stretch's first record, or noRecord or unknownStamp.
	firstTimestamps []int64
	// watermark is the batch's Watermarks.Sent.
	watermark int64
}

// progress is how far a stream has come. It does no I/O, and the stream's goroutines share it.
type progress struct {
	owned map[mark.Partition]*partitionState
	// pausedSince is set if the stream opened during a pause. It then reads nothing.
	pausedSince *timestamppb.Timestamp

	mu       sync.Mutex
	window   []sentFetch
	bytes    int
	sequence uint64
	// lastDelay is how long the batch that was acked last had waited.
	lastDelay time.Duration
	// lastWatermark is the watermark of that batch.
	lastWatermark int64
}

func newProgress(partitions []mark.Partition) *progress {
	p := &progress{owned: map[mark.Partition]*partitionState{}}
	for _, partition := range partitions {
		p.owned[partition] = &partitionState{}
	}
	return p
}

func (p *progress) partitions() []mark.Partition {
	return slices.SortedFunc(maps.Keys(p.owned), mark.Compare)
}

// positions returns those of every partition that flows.
func (p *progress) positions() []*flowv1.PartitionPositions {
	return p.positionsWhere(func(t *partitionState) bool { return t.readable() })
}

// takeUncommitted returns the positions that have moved since it was last called.
// A failed commit ends the stream, so none is asked for twice.
func (p *progress) takeUncommitted() []*flowv1.PartitionPositions {
	return p.positionsWhere(func(t *partitionState) bool {
		moved := t.acked > t.committed
		t.committed = t.acked
		return moved
	})
}

func (p *progress) positionsWhere(wanted func(*partitionState) bool) []*flowv1.PartitionPositions {
	p.mu.Lock()
	defer p.mu.Unlock()
	var all []*flowv1.PartitionPositions
	for partition, t := range p.owned {
		if wanted(t) {
			all = append(all, t.positions(partition))
		}
	}
	return all
}

// addToWindow puts a batch in the window and returns its sequence, unless the window is full.
func (p *progress) addToWindow(b *Message, now time.Time) (sequence uint64, admitted bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bytes >= windowBytes || len(p.window) >= windowFetches {
		return 0, false
	}
	p.sequence++
	p.window, p.bytes = append(p.window, sentFetch{p.sequence, now, len(b.Data), b.Partitions, b.FirstTimestamps, b.Watermarks.GetSent()}), p.bytes+len(b.Data)
	return p.sequence, true
}

// ack takes every batch up to sequence out of the window.
func (p *progress) ack(sequence uint64, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for ; len(p.window) > 0 && p.window[0].sequence <= sequence; p.window = p.window[1:] {
		p.bytes, p.lastDelay, p.lastWatermark = p.bytes-p.window[0].bytes, now.Sub(p.window[0].sentAt), p.window[0].watermark
		for _, r := range p.window[0].partitions {
			t := p.owned[mark.PartitionOf(r)]
			t.acked, t.ackedEpoch = r.Until, mark.Epoch(r.Epoch)
		}
	}
}

// ackedWatermark returns the time before which every source record has been delivered.
func (p *progress) ackedWatermark() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lastWatermark
}

// ackDelay returns how long acks take: as long as the last did, or as the oldest batch has waited by now.
func (p *progress) ackDelay(now time.Time) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.window) == 0 {
		return p.lastDelay
	}
	return max(p.lastDelay, now.Sub(p.window[0].sentAt))
}

// allAcked says whether all that was sent is acked.
func (p *progress) allAcked() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.window) == 0
}
