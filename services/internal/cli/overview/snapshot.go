// Package overview asks every replica of a pipeline for its status, and merges the responses into one
// snapshot. It uses only the public API. `shunt status` and the flow page both show that snapshot.
//
// Read snapshot.go first, which has the types. client.go makes the calls, and merge.go and traffic.go merge
// the responses. tap.go merges the taps of all routers.
//
// A number that is not known is nil, never zero.
package overview

import (
	"slices"
	"time"
)

// Snapshot is the state of a whole pipeline at one moment. Its lists are sorted, and are empty rather than
// nil.
type Snapshot struct {
	Time     time.Time `json:"time"`
	Pipeline string    `json:"pipeline"`
	// State is one of the constants below. If several apply, it is the first of them.
	State string `json:"state"`
	// PausedSince is set during a pause.
	PausedSince *time.Time `json:"paused_since"`
	// Halt is set if the whole pipeline waits for a person.
	Halt       *Halt       `json:"halt"`
	Partitions []Partition `json:"partitions"`
	// LagRecords is the sum of the partitions' lags, and LagSeconds is the highest lag. Both leave out the
	// partitions whose lag is not known.
	LagRecords int64   `json:"lag_records"`
	LagSeconds float64 `json:"lag_seconds"`
	// Routes are the names of the running routes, in the file's order.
	Routes []string `json:"routes"`
	Traffic
	// HasDeadLetters says whether the dead letter topic holds any dead letter, of any age and from any service.
	HasDeadLetters bool      `json:"has_dead_letters"`
	Replicas       []Replica `json:"replicas"`
	// Problems are reported by replicas that do respond.
	Problems []Problem `json:"problems"`
}

// The values of Snapshot.State.
const (
	// Stopped means that no ingest responds.
	Stopped = "stopped"
	// Halted means that a partition, or the whole pipeline, waits for a person.
	Halted = "halted"
	// Troubled means that a replica reports a problem or does not respond, or that a partition is not open.
	Troubled = "troubled"
	// Pausing means that a pause is stored, and some partition has not drained yet.
	Pausing = "pausing"
	Paused  = "paused"
	// Rebuilding means that Redis is catching up with the other sinks.
	Rebuilding = "rebuilding"
	Running    = "running"
)

// Healthy says whether the pipeline needs nobody's attention.
func (s *Snapshot) Healthy() bool {
	return !slices.Contains([]string{Stopped, Halted, Troubled}, s.State)
}

// Partition is one partition of a source topic.
type Partition struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	// Owner is the instance name of the ingest that owns the partition. It is empty if no responding ingest owns
	// the partition.
	Owner string `json:"owner"`
	// Open says whether the owner has opened a stream for the partition.
	Open bool `json:"open"`
	// Offset is the lowest position of the sinks: every sink holds all records below it.
	Offset     *int64 `json:"offset"`
	EndOffset  *int64 `json:"end_offset"`
	LagRecords *int64 `json:"lag_records"`
	// LagSeconds is the age of the first record that some sink lacks.
	LagSeconds *float64 `json:"lag_seconds"`
	// Drained means that the owner has stopped reading for the current pause, and the offsets hash is exact.
	Drained bool  `json:"drained"`
	Halt    *Halt `json:"halt"`
	// RebuildUntil is set while Redis is behind the other sinks. It is the offset that the other sinks have
	// reached.
	RebuildUntil *int64 `json:"rebuild_until"`
	// MayRepeat is set if the owner found that Kafka had lost the group's offset after a crash. The Kafka
	// outputs of the records in this range may have been published twice.
	MayRepeat *OffsetRange `json:"may_repeat"`
}

// OffsetRange is the offsets [From, Until).
type OffsetRange struct {
	From  int64 `json:"from"`
	Until int64 `json:"until"`
}

// Halt says why a partition waits for a person, and which command lets it go on.
type Halt struct {
	Reason     string `json:"reason"`
	Detail     string `json:"detail"`
	FixCommand string `json:"mend"`
}

// Traffic is the sum of the counts of all responding routers. Each router counts from its own start.
type Traffic struct {
	// Sources counts source records by Topic.
	Sources []Counter `json:"sources"`
	// Outputs counts outputs by Route, Sink and Destination.
	Outputs []Counter `json:"outputs"`
	// Unrouted counts the rows that no route took, by Topic and Table.
	Unrouted []Counter `json:"unrouted"`
	// DeadLetters counts dead letters by Route and Reason. It leaves out the letters that a publisher made.
	DeadLetters []Counter `json:"dead_letters"`
	// Controls counts the messages that have no row, by Reason. Reason is the kind of message, such as ddl.
	Controls []Counter `json:"controls"`
}

// Counter counts the records or outputs that have its Labels.
type Counter struct {
	Labels
	Count uint64 `json:"count"`
	// PerSecond is the rate since the routers were last asked.
	PerSecond float64 `json:"per_second"`
}

// Labels say what is counted.
type Labels struct {
	Topic       string `json:"topic,omitempty"`
	Table       string `json:"table,omitempty"`
	Route       string `json:"route,omitempty"`
	Sink        string `json:"sink,omitempty"`
	Destination string `json:"destination,omitempty"`
	Reason      string `json:"reason,omitempty"`
}

// Replica is one process of a service.
type Replica struct {
	Service string `json:"service"`
	Address string `json:"address"`
	// Error says why the replica did not respond. It is empty if the replica responded.
	Error string `json:"error"`
}

// Problem is a fault that a replica reports about itself.
type Problem struct {
	Service string `json:"service"`
	Address string `json:"address"`
	Detail  string `json:"detail"`
}
