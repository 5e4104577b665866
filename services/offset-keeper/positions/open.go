package positions

import (
	"slices"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// The reasons why a partition must not be read until someone seeks it.
const (
	// HaltTopicRecreated means that the stored offsets belong to an earlier topic of the same name.
	HaltTopicRecreated = "TOPIC_RECREATED"
	// HaltBadOffset means that the offsets hash holds a value that is not an offset.
	HaltBadOffset = "BAD_OFFSET"
)

// firstTimeline is the timeline of a partition's initial position. It is lower than the timeline of
// any Seek, so an initial position never overrules a mark.
const firstTimeline = 1

// StartParams is what a consumer knows about a partition when it opens the partition.
type StartParams struct {
	// Sinks are the names of the consumer's sinks.
	Sinks []string
	// Marks are the positions that the sinks hold themselves, by sink name. The consumer must read
	// the marks after it has read the State.
	Marks map[string]mark.Position
	// Initial is the offset to start at if nothing is stored. Earliest is the oldest offset that
	// the source retains.
	Initial, Earliest int64
	// TopicID is Kafka's current id of the topic, in hex, if the id is known.
	TopicID string
}

// Starts is the decision of ChooseStarts. Its State has the position at which each sink resumes.
type Starts struct {
	State
	// Rebuild means that Redis has lost writes, and is written again from the earliest offset.
	Rebuild bool
	// MayRepeatUntil is above 0 if Kafka has lost a mark that may have been ahead of the stored
	// position. Outputs to Kafka may then repeat, from Kafka's position up to this offset.
	MayRepeatUntil int64
	// Halt, if set, says why the partition must not be read. The state is then unchanged.
	Halt string
}

// ChooseStarts decides where each sink resumes, and returns the state to store.
//
// The main rule is that a sink resumes at its own mark. The sink stored the mark atomically with
// the data, so the mark is exactly where the delivery stopped. This is why a crash neither loses
// nor repeats a record, even if the last commit to the keeper never arrived. The stored position is
// used instead if the sink has no mark, or if a seek has started a later timeline than the mark's.
// If Redis has lost its mark, Redis is rebuilt. resumeSink and resumeRedis have the exact rules.
//
// Before it applies those rules, ChooseStarts handles an edit of the offsets hash and a recreated topic.
// Either can halt the partition.
func ChooseStarts(s State, params StartParams, nowMillis int64) (Starts, error) {
	if _, neverOpened := s.Sinks[AllSinks]; s.Sinks != nil && !neverOpened && !slices.ContainsFunc(params.Sinks, s.hasSink) {
		// None of the caller's sinks is stored, so the group belongs to another consumer.
		return Starts{}, s.unknownSinkError(params.Sinks[0])
	}
	// Kafka's mark survives a loss of Redis's data. A mark on a later timeline than the stored
	// position shows such a loss: Kafka is already on a timeline that the keeper no longer knows.
	kafkaMark, hasKafkaMark := params.Marks[mark.Kafka]
	kafkaTimelineIsLater := hasKafkaMark && kafkaMark.Timeline > s.storedSink(mark.Kafka).Timeline
	recreated := !s.MatchesTopic(params.TopicID)

	switch editedOffset, valid := s.HashOffset(); {
	case s.HashEdited() && !valid:
		return Starts{State: s, Halt: HaltBadOffset}, nil
	case s.HashEdited():
		s = applyHashEdit(s, editedOffset)
		// If Kafka's timeline is later, resumeSink prefers Kafka's mark to the edit. That is right
		// for an old edit that a snapshot brought back. But an edited offset beyond the mark means
		// that another job has delivered further. Kafka then continues from the edited offset, on a
		// timeline after the mark's.
		if kafkaTimelineIsLater && kafkaMark.Offset < editedOffset {
			s.Sinks[mark.Kafka] = newTimeline(kafkaMark.Timeline, editedOffset, nowMillis)
		}
	case recreated && kafkaTimelineIsLater:
		// Kafka has acted on the seek that accepted the new topic, and Redis has lost that seek.
		// The stored offsets belong to the old topic, so they are dropped.
		s = State{}
	case recreated:
		return Starts{State: s, Halt: HaltTopicRecreated}, nil
	}

	var out Starts
	sinks := map[string]SinkState{}
	for _, name := range params.Sinks {
		if name == mark.Redis {
			sinks[name], out.Rebuild = resumeRedis(s, params, nowMillis)
		} else {
			sinks[name] = resumeSink(s, name, params, nowMillis)
		}
	}
	out.MayRepeatUntil = mayRepeatUntil(s, params, sinks)
	if mark.KnownTopicID(params.TopicID) {
		s.TopicID = params.TopicID
	}
	out.State = s.withSinks(sinks)
	return out, nil
}

// resumeSink returns where a sink other than Redis resumes. Such a sink keeps its data when Redis
// loses the keeper's entry.
func resumeSink(s State, name string, params StartParams, nowMillis int64) SinkState {
	stored := s.storedSink(name)
	switch sinkMark, hasMark := params.Marks[name]; {
	case hasMark && sinkMark.Timeline == stored.Timeline:
		// The normal case, also after a crash. The mark is exact, and the stored position may trail.
		return SinkState{sinkMark, stored.TimelineStart}
	case hasMark && sinkMark.Timeline > stored.Timeline:
		// Redis has lost the entry, or the seek that began the mark's timeline. The sink still has
		// its data, so the mark is still exact.
		return SinkState{sinkMark, sinkMark.Offset}
	case stored.Timeline > 0:
		// A seek has made the mark obsolete, or the sink has no mark. OpenSearch never has a mark,
		// and Kafka's mark can expire.
		return stored
	case name != mark.Kafka && slices.Contains(params.Sinks, mark.Kafka):
		// The sink has no position at all: it is new, or Redis has lost the entry. The sink starts
		// where Kafka resumes. Every other sink is written before Kafka, so a sink that is not new
		// already holds the records below that offset.
		kafka := resumeSink(s, mark.Kafka, params, nowMillis)
		sink := newTimeline(0, kafka.Offset, nowMillis)
		sink.Epoch = kafka.Epoch
		return sink
	}
	return initialPosition(params)
}

// resumeRedis returns where the Redis sink resumes, and whether Redis must be rebuilt.
//
// Redis has its own rule, because its rows, its mark and the keeper's entry are all in the same
// Redis and can be lost together. Only the mark proves that the rows exist. The stored position
// proves nothing, because a commit may have reached the keeper after the rows were lost.
func resumeRedis(s State, params StartParams, nowMillis int64) (sink SinkState, rebuild bool) {
	stored := s.storedSink(mark.Redis)
	switch redisMark, hasMark := params.Marks[mark.Redis]; {
	case hasMark && redisMark.Timeline == stored.Timeline:
		// The normal case, also after a crash. If the mark is behind the stored position, Redis has
		// lost its latest writes, and resuming at the mark writes them again.
		return SinkState{redisMark, stored.TimelineStart}, false
	case stored.Timeline == 0 && len(params.Marks) == 0:
		// The first start: Redis has no stored position, and no sink has a mark.
		return initialPosition(params), false
	case redisMark.Timeline < stored.Timeline && stored.Offset == stored.TimelineStart:
		// A seek, a rebuild or the first start began the stored timeline, and nothing was written on
		// that timeline yet. An older or missing mark (timeline 0) is then expected.
		return stored, false
	default:
		// The pipeline has run before, but no mark shows which rows Redis holds. Redis is rebuilt
		// from the earliest offset. Only Redis gets a new timeline, so Kafka repeats nothing.
		return newTimeline(max(stored.Timeline, redisMark.Timeline), params.Earliest, nowMillis), true
	}
}

// mayRepeatUntil returns the end of the offset range whose outputs to Kafka may repeat, or 0 if no
// such range is known. resumed has the positions at which the sinks resume.
//
// If Kafka has lost its mark, Kafka resumes at the stored position, which can trail after a crash.
// Redis is written before Kafka, so the lost mark was between that position and Redis's mark.
func mayRepeatUntil(s State, params StartParams, resumed map[string]SinkState) int64 {
	_, hasKafkaMark := params.Marks[mark.Kafka]
	kafkaLostMark := !hasKafkaMark && s.hasSink(mark.Kafka)
	redis := resumed[mark.Redis]
	if kafkaLostMark && redis.Position == params.Marks[mark.Redis] && redis.Offset > resumed[mark.Kafka].Offset {
		return redis.Offset
	}
	return 0
}

// initialPosition returns the position of a sink that has neither a mark nor a stored position.
func initialPosition(params StartParams) SinkState {
	return SinkState{mark.Position{Timeline: firstTimeline, Offset: params.Initial}, params.Initial}
}
