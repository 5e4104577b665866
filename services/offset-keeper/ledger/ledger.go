// Package ledger holds the rules for a partition's positions. It does no I/O:
// each rule takes what Redis holds and returns what it should hold.
//
// Every sink has a timeline of its own, so that a seek or a rebuild of one sink
// leaves the others' marks in force.
package ledger

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// AllSinks holds the position of a seek made before any Open named the sinks.
const AllSinks = "*"

// Sink is one sink's position, as committed.
type Sink struct {
	mark.Position
	// Start is the offset at which the timeline began.
	Start int64 `json:"start"`
}

// State is what Redis holds for one partition. The zero value is nothing stored.
type State struct {
	// Sinks is nil if the keeper has no entry for the partition.
	Sinks map[string]Sink
	// TopicID is that of the topic which the offsets belong to, if known.
	TopicID string
	// Written is what the keeper last put in the offsets hash.
	Written int64
	// Hash is the partition's field in the offsets hash, nil if there is none.
	Hash *string
}

// Offset returns the offset in the offsets hash, if there is a valid one.
func (s State) Offset() (int64, bool) {
	if s.Hash == nil {
		return 0, false
	}
	offset, err := strconv.ParseInt(*s.Hash, 10, 64)
	return offset, err == nil && offset >= 0
}

// Edited says whether the offsets hash holds a value that the keeper didn't write.
func (s State) Edited() bool {
	offset, valid := s.Offset()
	return s.Hash != nil && (s.Sinks == nil || !valid || offset != s.Written)
}

// BelongsTo says whether the offsets can be those of the topic with the given id.
func (s State) BelongsTo(topicID string) bool { return mark.MayBeSameTopic(s.TopicID, topicID) }

// settled returns the state with the given sinks, and the lowest of their offsets in the hash.
func (s State) settled(sinks map[string]Sink) State {
	s.Sinks, s.Written = sinks, math.MaxInt64
	for _, sink := range sinks {
		s.Written = min(s.Written, sink.Offset)
	}
	s.Hash = new(strconv.FormatInt(s.Written, 10))
	return s
}

// begin starts a timeline after the given one. The clock keeps it later than
// any that Redis has forgotten.
func begin(after, offset, nowMillis int64) Sink {
	return Sink{mark.Position{Timeline: max(after+1, nowMillis), Offset: offset}, offset}
}

// The refusals of Commit, Seek and Open.
var (
	ErrNotOpen       = errors.New("nothing is stored: it was never opened, or Redis lost data")
	ErrStaleTimeline = errors.New("a seek came first, or Redis went back in time")
	ErrUnknownSink   = errors.New("unknown sink")
)

func (s State) unknownSink(name string) error {
	return fmt.Errorf("%w %q; the sinks are %q", ErrUnknownSink, name, slices.Sorted(maps.Keys(s.Sinks)))
}

// Commit moves sinks up, on their current timelines only. It creates nothing:
// that would hide a loss of Redis's data.
func Commit(s State, positions map[string]mark.Position) (State, error) {
	if s.Sinks == nil {
		return s, ErrNotOpen
	}
	if s.Edited() {
		return s, ErrStaleTimeline
	}
	sinks := maps.Clone(s.Sinks)
	for name, position := range positions {
		sink, known := sinks[name]
		if !known || sink.Timeline != position.Timeline {
			return s, ErrStaleTimeline
		}
		if position.Offset > sink.Offset {
			sink.Position = position
		}
		sinks[name] = sink
	}
	return s.settled(sinks), nil
}

// Seek puts the named sinks, or all if none is named, at an offset on a new timeline.
func Seek(s State, names []string, offset, nowMillis int64) (State, error) {
	if len(names) == 0 {
		return seekAll(s, offset, nowMillis), nil
	}
	if edit, valid := s.Offset(); valid && s.Edited() {
		s = takeEdit(s, edit)
	}
	sinks := map[string]Sink{}
	maps.Copy(sinks, s.Sinks)
	_, unopened := sinks[AllSinks]
	for _, name := range names {
		if _, known := sinks[name]; !known && !unopened && s.Sinks != nil {
			return s, s.unknownSink(name)
		}
		sinks[name] = begin(sinks[name].Timeline, offset, nowMillis)
	}
	if !slices.ContainsFunc(slices.Collect(maps.Keys(sinks)), func(name string) bool { return !slices.Contains(names, name) }) {
		s.TopicID = ""
	}
	return s.settled(sinks), nil
}

// takeEdit makes an edit of the offsets hash a seek of all sinks. Its timelines
// don't depend on the clock: if an old snapshot brings the edit back, they come
// out the same, and Kafka's mark shows that it has been obeyed already.
func takeEdit(s State, offset int64) State { return seekAll(s, offset, 0) }

// seekAll also forgets the topic's id: the offset is meant for the topic as it is now.
func seekAll(s State, offset, nowMillis int64) State {
	sinks := map[string]Sink{}
	for name, sink := range s.Sinks {
		sinks[name] = begin(sink.Timeline, offset, nowMillis)
	}
	if len(sinks) == 0 {
		sinks[AllSinks] = begin(0, offset, nowMillis)
	}
	s.TopicID = ""
	return s.settled(sinks)
}
