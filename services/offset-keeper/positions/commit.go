package positions

import (
	"maps"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// Commit advances the stored positions of sinks. It never lowers an offset. It refuses a position
// that is not on its sink's current timeline, and it does not overwrite an edit of the offsets
// hash: either would undo a seek.
//
// Commit never creates an entry, because a new entry would hide that Redis has lost its data.
func Commit(s State, positions map[string]mark.Position) (State, error) {
	if s.Sinks == nil {
		return s, ErrNotOpen
	}
	if s.HashEdited() {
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
	return s.withSinks(sinks), nil
}
