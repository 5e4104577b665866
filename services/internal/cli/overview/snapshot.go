// Package overview asks every replica of a pipeline how it is doing, and merges
// the answers into one snapshot. It uses only the public API.
//
// A number that is not known is nil, never zero.
package overview

import (
	"slices"
	"time"
)

// Snapshot is a whole pipeline at one moment. Its lists are sorted, and empty rather than nil.
type Snapshot struct {
	Time     time.Time `json:"time"`
	Pipeline string    `json:"pipeline"`
	// State is the first that applies of the constants below.
	State string `json:"state"`
	// PausedSince is set during a pause.
	PausedSince *time.Time `json:"paused_since"`
	// Halt is set if the whole pipeline waits for a person.
	Halt       *Halt       `json:"halt"`
	Partitions []Partition `json:"partitions"`
	// LagRecords is the sum over the partitions where it is known, and LagSeconds the highest.
	LagRecords int64   `json:"lag_records"`
	LagSeconds float64 `json:"lag_seconds"`
	// Routes are the names of the running routes, in the file's order.
	Routes []string `json:"routes"`
	Traffic
	// HasDeadLetters says whether the dead letter topic holds any, however old and whoever made them.
	HasDeadLetters bool      `json:"has_dead_letters"`
	Replicas       []Replica `json:"replicas"`
	// Problems are what replicas that do answer complain of.
	Problems []Problem `json:"problems"`
}

// The values of Snapshot.State.
const (
	// Stopped means that no ingest answers.
	Stopped = "stopped"
	// Halted means that a partition, or the whole pipeline, waits for a person.
	Halted = "halted"
	// Troubled means a problem, a silent replica, or a partition that no stream carries.
	Troubled = "troubled"
	// Pausing lasts until every partition has drained.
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
	// Owner is the ingest's instance name, or empty if none that answers owns it.
	Owner string `json:"owner"`
	// Open says whether the owner has had a stream for it.
	Open bool `json:"open"`
	// Every sink holds all that lies below Offset.
	Offset     *int64 `json:"offset"`
	EndOffset  *int64 `json:"end_offset"`
	LagRecords *int64 `json:"lag_records"`
	// LagSeconds is the age of the first record that some sink lacks.
	LagSeconds *float64 `json:"lag_seconds"`
	// Drained means that the owner has stopped reading for the current pause, and the offsets hash is exact.
	Drained bool  `json:"drained"`
	Halt    *Halt `json:"halt"`
	// RebuildUntil is set while Redis is behind the other sinks: it is the offset that they have reached.
	RebuildUntil *int64 `json:"rebuild_until"`
	// MayRepeat is set if the owner found that Kafka had lost the group's offset after a crash. These offsets' facts may be there twice.
	MayRepeat *OffsetRange `json:"may_repeat"`
}

// OffsetRange is the offsets [From, Until).
type OffsetRange struct {
	From  int64 `json:"from"`
	Until int64 `json:"until"`
}

// Halt says why a partition waits for a person, and which command lets it go on.
type Halt struct {
	Reason string `json:"reason"`
	Detail string `json:"detail"`
	Mend   string `json:"mend"`
}

// Traffic is what the routers that answer have counted since each started.
type Traffic struct {
	// Sources has Topic set.
	Sources []Counter `json:"sources"`
	// Outputs has Route, Sink and Destination.
	Outputs []Counter `json:"outputs"`
	// Unrouted has Topic and Table: rows that no route took.
	Unrouted []Counter `json:"unrouted"`
	// DeadLetters has Route and Reason. Those that a publisher made are not among them.
	DeadLetters []Counter `json:"dead_letters"`
	// Controls has Reason: the kind of a message without a row, such as ddl.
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
	// Error says why it doesn't answer, and is empty if it does.
	Error string `json:"error"`
}

// Problem is a replica's complaint.
type Problem struct {
	Service string `json:"service"`
	Address string `json:"address"`
	Detail  string `json:"detail"`
}
