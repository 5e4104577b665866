// Package mark has the types that all services use to say how far a sink has come: source
// partitions, sink names and positions. A mark is a Position that a sink stores atomically with its
// data. text.go has the stored form of a mark.
package mark

import (
	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
)

// Position is the next offset that a sink needs from one source partition, on a timeline. A seek
// starts a new, higher timeline. Offsets can be compared only within one timeline.
type Position struct {
	Timeline int64 `json:"timeline"`
	Offset   int64 `json:"offset"`
	// Epoch is the epoch of the record before Offset.
	Epoch Epoch `json:"epoch,omitempty"`
}

// Epoch is 1 + the leader epoch under which Kafka stored a record, so that the zero value means
// unknown.
//
// A broker can report the offset at which each leader epoch ends. If a position is past the end of
// its epoch, Kafka has lost records that the sink has already received.
type Epoch int32

// EpochOf converts one of Kafka's leader epochs, where -1 means unknown.
func EpochOf(leaderEpoch int32) Epoch { return Epoch(max(leaderEpoch, -1) + 1) }

// LeaderEpoch converts back to Kafka's form.
func (e Epoch) LeaderEpoch() int32 { return int32(e) - 1 }

// Positions holds a position for each of several partitions.
type Positions map[Partition]Position

// FromProto converts a position from its message.
func FromProto(p *flowv1.Position) Position {
	return Position{p.GetTimeline(), p.GetOffset(), Epoch(p.GetEpoch())}
}

// Proto converts a position to its message.
func (p Position) Proto() *flowv1.Position {
	return &flowv1.Position{Timeline: p.Timeline, Offset: p.Offset, Epoch: int32(p.Epoch)}
}
