package mark

import (
	"cmp"
	"fmt"
	"strings"
)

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

// KnownTopicID says whether a topic id in hex is a real id. An empty id is unknown, and so is an id
// of zeros, which old brokers report for every topic.
func KnownTopicID(id string) bool { return strings.Trim(id, "0") != "" }

// MayBeSameTopic says whether two topic ids in hex may belong to the same topic. An unknown id
// matches every id, because an upgrade of the brokers gives ids to the topics that had none.
func MayBeSameTopic(a, b string) bool { return a == b || !KnownTopicID(a) || !KnownTopicID(b) }
