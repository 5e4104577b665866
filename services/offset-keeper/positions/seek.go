package positions

import (
	"maps"
	"slices"
)

// Seek moves the named sinks to an offset, each on a new timeline. If names is empty, all sinks
// move. The marks that the moved sinks hold are then on older timelines, so ChooseStarts ignores those
// marks.
func Seek(s State, names []string, offset, nowMillis int64) (State, error) {
	if len(names) == 0 {
		return seekAll(s, offset, nowMillis), nil
	}
	// An edit of the offsets hash came before this seek, and still applies to the other sinks.
	if editedOffset, valid := s.HashOffset(); valid && s.HashEdited() {
		s = applyHashEdit(s, editedOffset)
	}
	sinks := map[string]SinkState{}
	maps.Copy(sinks, s.Sinks)
	_, neverOpened := sinks[AllSinks]
	for _, name := range names {
		if _, known := sinks[name]; !known && !neverOpened && s.Sinks != nil {
			return s, s.unknownSinkError(name)
		}
		sinks[name] = newTimeline(sinks[name].Timeline, offset, nowMillis)
	}
	someSinkStays := slices.ContainsFunc(slices.Collect(maps.Keys(sinks)), func(name string) bool { return !slices.Contains(names, name) })
	if !someSinkStays {
		s.TopicID = "" // As in seekAll.
	}
	return s.withSinks(sinks), nil
}

// seekAll moves every sink to an offset, on a new timeline. It also clears the topic's id, because
// the offset is meant for the topic as it is now, even if the topic was created again.
func seekAll(s State, offset, nowMillis int64) State {
	sinks := map[string]SinkState{}
	for name, sink := range s.Sinks {
		sinks[name] = newTimeline(sink.Timeline, offset, nowMillis)
	}
	if len(sinks) == 0 {
		sinks[AllSinks] = newTimeline(0, offset, nowMillis)
	}
	s.TopicID = ""
	return s.withSinks(sinks)
}

// applyHashEdit turns an edit of the offsets hash into a seek of all sinks. The new timelines do
// not depend on the clock, because an old snapshot of Redis may bring the same edit back. The edit
// then gets the same timelines again, and Kafka's mark on that timeline shows that Kafka has
// already acted on the edit.
func applyHashEdit(s State, offset int64) State { return seekAll(s, offset, 0) }
