package ledger

import (
	"slices"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// Why a partition must not be read before a seek.
const (
	HaltTopicRecreated = "TOPIC_RECREATED"
	HaltBadOffset      = "BAD_OFFSET"
)

// firstTimeline is lower than any that a seek gives, so a first position never overrules a mark.
const firstTimeline = 1

// Facts is what a consumer knows of a partition as it opens it.
type Facts struct {
	Sinks []string
	// Marks are those that the sinks hold themselves, read after the State.
	Marks map[string]mark.Position
	// Initial is where to start if nothing is stored, and Earliest the oldest offset retained.
	Initial, Earliest int64
	TopicID           string
}

// Outcome is what Open decided.
type Outcome struct {
	State
	// Rebuild means that Redis lost its writes and starts from the earliest offset.
	Rebuild bool
	// MayRepeatUntil is above 0 if Kafka has lost a mark that may have been ahead
	// of the keeper. Facts may then repeat, from Kafka's position up to this offset.
	MayRepeatUntil int64
	// Halt, if set, says why the partition must not be read. The state is then unchanged.
	Halt string
}

// Open decides where each sink resumes.
func Open(s State, f Facts, nowMillis int64) (Outcome, error) {
	if _, unopened := s.Sinks[AllSinks]; s.Sinks != nil && !unopened && !slices.ContainsFunc(f.Sinks, s.has) {
		return Outcome{}, s.unknownSink(f.Sinks[0]) // The group is another consumer's.
	}
	// Kafka's mark outlives Redis. On a later timeline than ours, it shows that
	// Redis has forgotten a seek, and Kafka has acted on it already.
	kafka, marked := f.Marks[mark.Kafka]
	forgotten := marked && kafka.Timeline > s.sink(mark.Kafka).Timeline
	recreated := !s.BelongsTo(f.TopicID)

	switch edit, valid := s.Offset(); {
	case s.Edited() && !valid:
		return Outcome{State: s, Halt: HaltBadOffset}, nil
	case s.Edited():
		s = takeEdit(s, edit)
		if forgotten && kafka.Offset < edit { // Someone has delivered beyond the mark.
			s.Sinks[mark.Kafka] = begin(kafka.Timeline, edit, nowMillis)
		}
	case recreated && forgotten:
		s = State{}
	case recreated:
		return Outcome{State: s, Halt: HaltTopicRecreated}, nil
	}

	var out Outcome
	sinks := map[string]Sink{}
	for _, name := range f.Sinks {
		if name == mark.Redis {
			sinks[name], out.Rebuild = resumeRedis(s, f, nowMillis)
		} else {
			sinks[name] = resume(s, name, f, nowMillis)
		}
	}
	// Redis is written before Kafka, so Kafka's lost mark lay between the keeper's position and Redis's mark.
	if redis := sinks[mark.Redis]; !marked && s.has(mark.Kafka) && redis.Position == f.Marks[mark.Redis] && redis.Offset > sinks[mark.Kafka].Offset {
		out.MayRepeatUntil = redis.Offset
	}
	if mark.KnownTopicID(f.TopicID) {
		s.TopicID = f.TopicID
	}
	out.State = s.settled(sinks)
	return out, nil
}

func (s State) has(name string) bool {
	_, ok := s.Sinks[name]
	return ok
}

// sink returns a sink's entry. Its timeline is 0 if it has none.
func (s State) sink(name string) Sink {
	if s.has(name) {
		return s.Sinks[name]
	}
	return s.Sinks[AllSinks]
}

func first(f Facts) Sink {
	return Sink{mark.Position{Timeline: firstTimeline, Offset: f.Initial}, f.Initial}
}

// resume is the rule for a sink whose data doesn't live in Redis.
func resume(s State, name string, f Facts, nowMillis int64) Sink {
	own := s.sink(name)
	switch m, marked := f.Marks[name]; {
	case marked && m.Timeline == own.Timeline:
		return Sink{m, own.Start}
	case marked && m.Timeline > own.Timeline:
		return Sink{m, m.Offset}
	case own.Timeline > 0:
		return own
	case name != mark.Kafka && slices.Contains(f.Sinks, mark.Kafka):
		// Every other sink is written before Kafka, so it holds at least as much.
		kafka := resume(s, mark.Kafka, f, nowMillis)
		sink := begin(0, kafka.Offset, nowMillis)
		sink.Epoch = kafka.Epoch
		return sink
	}
	return first(f)
}

// resumeRedis is the rule for Redis, whose rows, mark and entry vanish together.
// Only the mark vouches for rows: a commit may have arrived after they were lost.
func resumeRedis(s State, f Facts, nowMillis int64) (sink Sink, rebuild bool) {
	own := s.sink(mark.Redis)
	switch m, marked := f.Marks[mark.Redis]; {
	case marked && m.Timeline == own.Timeline:
		return Sink{m, own.Start}, false
	case own.Timeline == 0 && len(f.Marks) == 0:
		return first(f), false
	case m.Timeline < own.Timeline && own.Offset == own.Start:
		return own, false // Nothing was written on this timeline yet.
	default:
		return begin(max(own.Timeline, m.Timeline), f.Earliest, nowMillis), true
	}
}
