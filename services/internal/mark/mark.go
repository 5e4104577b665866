// Package mark names source partitions, sinks, and how far a sink has come.
package mark

import (
	"cmp"
	"fmt"
	"strings"
	"sync"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// The two sinks that every pipeline has. Package sinks lists all sinks.
const (
	Kafka = "kafka"
	Redis = "redis"
)

var sinkOneof = sync.OnceValue(func() protoreflect.OneofDescriptor {
	return (*flowv1.Destination)(nil).ProtoReflect().Descriptor().Oneofs().ByName("sink")
})

// SinkOf returns the name of a destination's sink, which is the name of the field that is set in the oneof. It returns "" for a dead letter.
func SinkOf(d *flowv1.Destination) string {
	if d.GetSink() == nil || d.GetDeadLetter() != nil {
		return ""
	}
	return string(d.ProtoReflect().WhichOneof(sinkOneof()).Name())
}

// Partition is one partition of a source topic.
type Partition struct {
	Topic  string
	Number int32
}

// PartitionMessage is a message that names a partition.
type PartitionMessage interface {
	GetTopic() string
	GetPartition() int32
}

// PartitionOf returns the partition that a message names.
func PartitionOf(m PartitionMessage) Partition { return Partition{m.GetTopic(), m.GetPartition()} }

func (p Partition) String() string { return fmt.Sprintf("%s/%d", p.Topic, p.Number) }

// Compare orders partitions by topic, then number.
func Compare(a, b Partition) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Number, b.Number))
}

// KnownTopicID says whether an id in hex names a topic. Brokers that give topics no ids give zeros.
func KnownTopicID(id string) bool { return strings.Trim(id, "0") != "" }

// MayBeSameTopic says whether two ids in hex may name one topic. An upgrade gives ids to the topics that had none.
func MayBeSameTopic(a, b string) bool { return a == b || !KnownTopicID(a) || !KnownTopicID(b) }

// Position is the next offset that a sink needs. Offsets compare only within one timeline.
type Position struct {
	Timeline int64 `json:"timeline"`
	Offset   int64 `json:"offset"`
	// Epoch is that of the record before Offset.
	Epoch Epoch `json:"epoch,omitempty"`
}

// Epoch is 1 + the leader epoch under which Kafka stored a record, so that the zero value means unknown.
// A broker can say where each of its epochs ends. A position past that end counts records that Kafka has lost.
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
