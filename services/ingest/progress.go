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
	"github.com/shunt-cdc/shunt/services/ingest/fetch"
	"github.com/shunt-cdc/shunt/services/ingest/resume"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// The window is the list of fetches that are sent but not acked. Its limits bound how much is reread after a
// crash. The window holds no records: memory is bounded by gRPC's flow control instead.
const (
	windowBytes   = 192 << 20
	windowFetches = 4096
)

// partitionState is the state of one partition that a stream owns. Only acked, committed, ackedEpoch and
// ahead change once the stream has begun. progress.mu guards the first three.
type partitionState struct {
	topicID [16]byte
	// opened has each sink's start position, as the keeper returned it. It is nil if the keeper has not
	// opened the partition.
	opened *keeperv1.PartitionOffsets
	// halt, if not nil, says why the partition must not be read.
	halt *ingestv1.Halt
	// Every sink holds all records below acked. committed is the value of acked that was last taken for a
	// commit to the keeper.
	acked, committed int64
	// ackedEpoch is the epoch of the record before acked.
	ackedEpoch mark.Epoch
	// ahead is true while the partition waits for partitions that trail it in time. See align.go.
	ahead atomic.Bool
}

// start sets the offset at which reading begins, which is the lowest of the sinks' positions. A halted
// partition gets the offset from the keeper's offsets hash, which only the status uses.
func (state *partitionState) start(opened *keeperv1.PartitionOffsets, halt *ingestv1.Halt) {
	state.opened, state.halt, state.acked = opened, halt, opened.GetOffset()
	if halt == nil {
		lowest := resume.Lowest(opened)
		state.acked, state.ackedEpoch = lowest.Offset, lowest.Epoch
	}
	state.committed = state.acked
}

// readable reports whether the partition has start positions and is not halted.
func (state *partitionState) readable() bool { return state.opened != nil && state.halt == nil }

// positions returns each sink's current position. A sink that started ahead of the others keeps its start
// position until the acks have passed it.
func (state *partitionState) positions(p mark.Partition) *flowv1.PartitionPositions {
	positions := &flowv1.PartitionPositions{Topic: p.Topic, Partition: p.Number, Sinks: map[string]*flowv1.Position{}}
	for name, start := range state.opened.Sinks {
		if positions.Sinks[name] = start; state.acked > start.Offset {
			positions.Sinks[name] = mark.Position{Timeline: start.Timeline, Offset: state.acked, Epoch: state.ackedEpoch}.Proto()
		}
	}
	return positions
}

// sentFetch is an entry of the window. It describes a fetch that is sent but not acked.
type sentFetch struct {
	sequence   uint64
	sentAt     time.Time
	bytes      int
	partitions []*flowv1.PartitionData
	// firstTimestamps is the message's FirstTimestamps, with an entry for each of partitions.
	firstTimestamps []int64
	// watermark is the message's Watermarks.Sent.
	watermark int64
}

// progress records what a stream has sent, and what has been acked and committed. It does no I/O, and the
// stream's goroutines share it.
type progress struct {
	// owned has the stream's partitions. The map itself never changes.
	owned map[mark.Partition]*partitionState
	// pausedSince is set if the stream opened during a pause. Such a stream reads nothing.
	pausedSince *timestamppb.Timestamp

	mu sync.Mutex
	// window has the oldest fetch first, and bytes is the total size of the fetches' data.
	window []sentFetch
	bytes  int
	// sequence is the number of the last fetch that was added to the window.
	sequence uint64
	// lastDelay is the time from send to ack of the last acked fetch.
	lastDelay time.Duration
	// lastWatermark is the watermark of the last acked fetch.
	lastWatermark int64
}

// newProgress returns a progress whose partitions have no start positions yet.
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

// positions returns the positions of every readable partition.
func (p *progress) positions() []*flowv1.PartitionPositions {
	return p.positionsWhere(func(state *partitionState) bool { return state.readable() })
}

// takeUncommitted returns the positions that have moved since the last call, and records them as committed. A
// failed commit ends the stream, so the same positions are never needed twice.
func (p *progress) takeUncommitted() []*flowv1.PartitionPositions {
	return p.positionsWhere(func(state *partitionState) bool {
		moved := state.acked > state.committed
		state.committed = state.acked
		return moved
	})
}

// positionsWhere returns the positions of the partitions that wanted accepts. It calls wanted with p.mu held.
func (p *progress) positionsWhere(wanted func(*partitionState) bool) []*flowv1.PartitionPositions {
	p.mu.Lock()
	defer p.mu.Unlock()
	var all []*flowv1.PartitionPositions
	for partition, state := range p.owned {
		if wanted(state) {
			all = append(all, state.positions(partition))
		}
	}
	return all
}

// addToWindow records a fetch as sent, and returns its sequence number. added is false if the window is full.
func (p *progress) addToWindow(m *fetch.Message, now time.Time) (sequence uint64, added bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bytes >= windowBytes || len(p.window) >= windowFetches {
		return 0, false
	}
	p.sequence++
	p.window, p.bytes = append(p.window, sentFetch{p.sequence, now, len(m.Data), m.Partitions, m.FirstTimestamps, m.Watermarks.GetSent()}), p.bytes+len(m.Data)
	return p.sequence, true
}

// ack removes every fetch up to and including sequence from the window, and moves the acked offsets past
// those fetches.
func (p *progress) ack(sequence uint64, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for ; len(p.window) > 0 && p.window[0].sequence <= sequence; p.window = p.window[1:] {
		p.bytes, p.lastDelay, p.lastWatermark = p.bytes-p.window[0].bytes, now.Sub(p.window[0].sentAt), p.window[0].watermark
		for _, data := range p.window[0].partitions {
			state := p.owned[mark.PartitionOf(data)]
			state.acked, state.ackedEpoch = data.Until, mark.Epoch(data.Epoch)
		}
	}
}

// ackedWatermark returns the time before which every source record has been delivered.
func (p *progress) ackedWatermark() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lastWatermark
}

// ackDelay estimates how long acks take. It returns the delay of the last ack, or the time that the oldest
// unacked fetch has waited, whichever is longer.
func (p *progress) ackDelay(now time.Time) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.window) == 0 {
		return p.lastDelay
	}
	return max(p.lastDelay, now.Sub(p.window[0].sentAt))
}

// allAcked reports whether every fetch that was sent has been acked.
func (p *progress) allAcked() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.window) == 0
}
