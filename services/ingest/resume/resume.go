// Package resume holds the ingest's rules for where reading starts, and for when a partition must halt
// instead. Each halt comes with the command that fixes it. The package does no I/O.
package resume

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	ingestv1 "github.com/shunt-cdc/shunt/gen/shunt/ingest/v1"
	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// SourceFacts is what is known of a source, over all its partitions, when the keeper holds nothing for it.
type SourceFacts struct {
	// HasMarks is true if the group has offsets in Kafka that Shunt committed. HasForeignOffsets is true if
	// the group has offsets that another program committed.
	HasMarks, HasForeignOffsets bool
	// HasStart is true if the pipeline file sets `start` for the source.
	HasStart bool
}

// Origin is where a partition with no stored position starts.
type Origin int

const (
	// FromBeginning is the oldest retained offset. It is for a partition that was added later, or whose
	// position Redis has lost.
	FromBeginning Origin = iota
	// FromStart is the source's `start` setting. The offsets are stored for all the source's partitions at
	// once.
	FromStart
	// Unknown halts the source. Another program has read the source as this group, but Redis has no offsets
	// hash, so the configured name of the hash is probably wrong.
	Unknown
)

// OriginOf decides where a source starts when the keeper holds nothing for it.
func OriginOf(facts SourceFacts) Origin {
	switch {
	case facts.HasMarks:
		return FromBeginning
	case facts.HasForeignOffsets && !facts.HasStart:
		return Unknown
	}
	return FromStart
}

// Lowest returns the lowest of the sinks' positions. Reading resumes there, and each sink skips the records
// that it already has.
func Lowest(offsets *keeperv1.PartitionOffsets) mark.Position {
	lowest := mark.Position{Offset: math.MaxInt64}
	for _, message := range offsets.Sinks {
		if at := mark.FromProto(message); at.Offset < lowest.Offset || at.Offset == lowest.Offset && at.Epoch > lowest.Epoch {
			lowest = at
		}
	}
	return lowest
}

// PartitionLog is what Kafka currently holds of a partition.
type PartitionLog struct {
	// The log has the offsets [Earliest, End).
	Earliest, End int64
	// EpochEnds has the end offset, or NoEnd, for the epoch of each sink's position. The current epoch may be
	// left out.
	EpochEnds map[mark.Epoch]int64
}

// NoEnd is the end offset of an epoch that the log has not reached, as after a restore from a backup.
const NoEnd = -1

// truncation reports whether Kafka has lost records that lie below a position. If it has, offset is where the
// loss begins.
func (l PartitionLog) truncation(at *flowv1.Position) (offset int64, lost bool) {
	switch end, asked := l.EpochEnds[mark.Epoch(at.Epoch)]; {
	case asked && end == NoEnd:
		return l.Earliest, true
	case asked && end < at.Offset:
		return max(end, l.Earliest), true
	}
	return l.End, at.Offset > l.End
}

// HaltOf returns why an opened partition must not be read, or nil if it may be read. hash is the Redis key of
// the partition's offsets hash.
func HaltOf(opened *keeperv1.OpenedPartition, log PartitionLog, hash string) *ingestv1.Halt {
	p := mark.PartitionOf(opened.Offsets)
	switch {
	case opened.Halt == "BAD_OFFSET":
		to := "current" // This seek repeats and skips nothing, but it needs a stored position to return to.
		if len(opened.Offsets.Sinks) == 0 {
			to = "earliest"
		}
		return newHalt(opened.Halt, seekCommand(p, to), "field %d of the hash %s is not an offset", p.Number, hash)
	case opened.Halt != "":
		return newHalt(opened.Halt, seekCommand(p, "earliest"), "the topic was deleted and created again, so the stored offsets don't belong to it")
	}
	// trimmed has the sinks whose position Kafka no longer retains, and beyond has those whose position lies
	// past a truncation.
	var trimmed, beyond []string
	highest, truncatedAt := int64(0), log.End
	for _, name := range slices.Sorted(maps.Keys(opened.Offsets.Sinks)) {
		at := opened.Offsets.Sinks[name]
		if offset, lost := log.truncation(at); lost {
			beyond, highest, truncatedAt = append(beyond, name), max(highest, at.Offset), min(truncatedAt, offset)
		} else if at.Offset < log.Earliest {
			trimmed = append(trimmed, name)
		}
	}
	switch {
	case len(beyond) > 0:
		// The fix names an exact offset. A seek to "latest" would skip the records that arrive before someone
		// runs the command.
		fix := seekSinksCommand(opened.Offsets, fmt.Sprint(truncatedAt), beyond)
		if truncatedAt == log.End {
			return newHalt("OUT_OF_RANGE", fix, "offset %d lies past the end of the partition (%d)", highest, truncatedAt)
		}
		return newHalt("OUT_OF_RANGE", fix, "Kafka lost records that were delivered up to offset %d, and cut the partition back to offset %d", highest, truncatedAt)
	case len(trimmed) > 0:
		return newHalt("OUT_OF_RANGE", seekSinksCommand(opened.Offsets, "earliest", trimmed), "offset %d is no longer retained (oldest is %d)", Lowest(opened.Offsets).Offset, log.Earliest)
	}
	return nil
}

// seekSinksCommand returns a seek command that moves only the given sinks. Moving the other sinks too would
// make them repeat or skip records.
func seekSinksCommand(offsets *keeperv1.PartitionOffsets, to string, sinks []string) string {
	if len(sinks) < len(offsets.Sinks) {
		to += " --sinks " + strings.Join(sinks, ",")
	}
	return seekCommand(mark.PartitionOf(offsets), to)
}

// HashNotFound returns the halt of a partition whose origin is Unknown. Its fix names all the source's
// topics, because they get their first positions together.
func HashNotFound(topics []string, hash, group string) *ingestv1.Halt {
	return newHalt("HASH_NOT_FOUND", "shunt offsets seek --topic "+strings.Join(topics, ",")+" --to earliest",
		"Redis has no hash %s, but someone else has committed offsets as group %s: set redis.offsets_key to the hash's name, or give the source a start", hash, group)
}

func seekCommand(p mark.Partition, to string) string {
	return fmt.Sprintf("shunt offsets seek --topic %s --partition %d --to %s", p.Topic, p.Number, to)
}

func newHalt(reason, fix, format string, args ...any) *ingestv1.Halt {
	return &ingestv1.Halt{Reason: reason, Detail: fmt.Sprintf(format, args...), Mend: fix}
}

// Outdated reports whether the keeper's entry for a partition has changed in a way that needs a new stream: a
// seek, an edit of the offsets hash, or the loss of the entry. For a halted partition, every change counts.
// atOpen and now are nil if nothing is stored.
func Outdated(atOpen, now *keeperv1.PartitionOffsets, halted bool) bool {
	if halted {
		return atOpen.GetEtag() != now.GetEtag()
	}
	for name, position := range atOpen.GetSinks() {
		if now.GetSinks()[name].GetTimeline() != position.Timeline {
			return true
		}
	}
	return now.GetEdited()
}
