// Package positions holds the rules for the positions of one source partition. The package does no
// I/O: each rule takes the State that Redis holds, and returns the State that Redis should hold.
//
// A position is a timeline and the next offset that a sink needs. A seek starts a new, higher
// timeline, and offsets can be compared only within one timeline. Every sink has a timeline of its
// own, so a seek or a rebuild of one sink leaves the marks of the other sinks valid.
//
// A sink's position is stored in up to two forms:
//
//   - The mark is stored by the sink itself, atomically with the data, so the mark is exact.
//   - The stored position is the keeper's. It is committed after the delivery, so it can trail the
//     mark. A seek changes only the stored position.
//
// The keeper also writes the lowest stored offset to the offsets hash, a Redis hash that people and
// other jobs may read and edit. Such an edit counts as a seek of all sinks.
//
// Read open.go first. It decides where each sink resumes after a crash.
package positions

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// AllSinks is the sink name under which a seek is stored if the partition was never opened. Until
// the first Open, the keeper does not know the names of the sinks.
const AllSinks = "*"

// SinkState is the keeper's stored position of one sink.
type SinkState struct {
	mark.Position
	// TimelineStart is the offset at which the current timeline began.
	TimelineStart int64 `json:"start"`
}

// State is what Redis holds for one partition: the keeper's entry, and the partition's field in the
// offsets hash. The zero value means that nothing is stored.
type State struct {
	// Sinks has the stored positions by sink name. It is nil if the keeper has no entry for the
	// partition.
	Sinks map[string]SinkState
	// TopicID is Kafka's id of the topic that the offsets belong to, in hex, if the id is known.
	TopicID string
	// WrittenOffset is the offset that the keeper last wrote to the offsets hash, which is the
	// lowest offset in Sinks. Another value in the hash is an edit.
	WrittenOffset int64
	// HashValue is the partition's field in the offsets hash, or nil if the hash has no such field.
	HashValue *string
}

// HashOffset returns the offset in the offsets hash. It returns false if the field is missing or is
// not a valid offset.
func (s State) HashOffset() (int64, bool) {
	if s.HashValue == nil {
		return 0, false
	}
	offset, err := strconv.ParseInt(*s.HashValue, 10, 64)
	return offset, err == nil && offset >= 0
}

// HashEdited says whether the offsets hash holds a value that the keeper didn't write.
func (s State) HashEdited() bool {
	offset, valid := s.HashOffset()
	return s.HashValue != nil && (s.Sinks == nil || !valid || offset != s.WrittenOffset)
}

// MatchesTopic says whether the stored offsets can belong to the topic with the given id. It
// returns false if the topic was deleted and created again. An unknown id matches every id.
func (s State) MatchesTopic(topicID string) bool { return mark.MayBeSameTopic(s.TopicID, topicID) }

// withSinks returns the state with the given positions, and with their lowest offset in the offsets
// hash.
func (s State) withSinks(sinks map[string]SinkState) State {
	s.Sinks, s.WrittenOffset = sinks, math.MaxInt64
	for _, sink := range sinks {
		s.WrittenOffset = min(s.WrittenOffset, sink.Offset)
	}
	s.HashValue = new(strconv.FormatInt(s.WrittenOffset, 10))
	return s
}

// newTimeline returns a position at offset, on a timeline that is higher than the timeline after.
// The number is at least the current time, so it is also higher than any timeline that Redis has
// lost.
func newTimeline(after, offset, nowMillis int64) SinkState {
	return SinkState{mark.Position{Timeline: max(after+1, nowMillis), Offset: offset}, offset}
}

// The errors of Commit, Seek and ChooseStarts.
var (
	ErrNotOpen       = errors.New("nothing is stored: it was never opened, or Redis lost data")
	ErrStaleTimeline = errors.New("a seek came first, or Redis went back in time")
	ErrUnknownSink   = errors.New("unknown sink")
)

func (s State) unknownSinkError(name string) error {
	return fmt.Errorf("%w %q; the sinks are %q", ErrUnknownSink, name, slices.Sorted(maps.Keys(s.Sinks)))
}

func (s State) hasSink(name string) bool {
	_, ok := s.Sinks[name]
	return ok
}

// storedSink returns the stored position of a sink, or else the position of AllSinks. If neither
// exists, the timeline of the result is 0.
func (s State) storedSink(name string) SinkState {
	if s.hasSink(name) {
		return s.Sinks[name]
	}
	return s.Sinks[AllSinks]
}
