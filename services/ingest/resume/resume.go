// Package resume holds the ingest's rules for where reading starts, and for when
// it must not. It does no I/O.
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
	// HasMarks and Foreign say whether the group has offsets of Shunt's, and of someone else's.
	HasMarks, HasForeignOffsets bool
	// HasStart says whether the pipeline file has a start for the source.
	HasStart bool
}

// Origin is where a partition with no stored position starts.
type Origin int

const (
	// FromBeginning is for a partition added later, or one whose position Redis lost.
	FromBeginning Origin = iota
	// FromStart is the source's start, stored for all its partitions at once.
	FromStart
	// Unknown halts the source: someone has read it as this group, so the hash's name is probably wrong.
	Unknown
)

// OriginOf decides for a source that the keeper holds nothing for.
func OriginOf(e SourceFacts) Origin {
	switch {
	case e.HasMarks:
		return FromBeginning
	case e.HasForeignOffsets && !e.HasStart:
		return Unknown
	}
	return FromStart
}

// Lowest returns the position at which reading resumes: each sink skips what it has.
func Lowest(offsets *keeperv1.PartitionOffsets) mark.Position {
	lowest := mark.Position{Offset: math.MaxInt64}
	for _, message := range offsets.Sinks {
		if at := mark.FromProto(message); at.Offset < lowest.Offset || at.Offset == lowest.Offset && at.Epoch > lowest.Epoch {
			lowest = at
		}
	}
	return lowest
}

// PartitionLog is what Kafka holds of a partition now.
type PartitionLog struct {
	// The log has the offsets [Earliest, End).
	Earliest, End int64
	// EpochEnds says where each of the positions' epochs ends, or is NoEnd. The current epoch may be left out.
	EpochEnds map[mark.Epoch]int64
}

// NoEnd stands for an epoch that the log has not reached, as after a restore from a backup.
const NoEnd = -1

// truncation returns the offset from which Kafka has lost records that lie below a position, if it has.
func (l PartitionLog) truncation(at *flowv1.Position) (offset int64, lost bool) {
	switch end, asked := l.EpochEnds[mark.Epoch(at.Epoch)]; {
	case asked && end == NoEnd:
		return l.Earliest, true
	case asked && end < at.Offset:
		return max(end, l.Earliest), true
	}
	return l.End, at.Offset > l.End
}

// HaltOf returns why an opened partition must not be read, or nil. hash names its offsets hash.
func HaltOf(opened *keeperv1.OpenedPartition, log PartitionLog, hash string) *ingestv1.Halt {
	p := mark.PartitionOf(opened.Offsets)
	switch {
	case opened.Halt == "BAD_OFFSET":
		to := "current" // It repeats and skips nothing, but needs a position to go back to.
		if len(opened.Offsets.Sinks) == 0 {
			to = "earliest"
		}
		return newHalt(opened.Halt, seekCommand(p, to), "field %d of the hash %s is not an offset", p.Number, hash)
	case opened.Halt != "":
		return newHalt(opened.Halt, seekCommand(p, "earliest"), "the topic was deleted and created again, so the stored offsets don't belong to it")
	}
	var trimmed, beyond []string
	highest, cut := int64(0), log.End
	for _, name := range slices.Sorted(maps.Keys(opened.Offsets.Sinks)) {
		at := opened.Offsets.Sinks[name]
		if offset, lost := log.truncation(at); lost {
			beyond, highest, cut = append(beyond, name), max(highest, at.Offset), min(cut, offset)
		} else if at.Offset < log.Earliest {
			trimmed = append(trimmed, name)
		}
	}
	switch {
	case len(beyond) > 0:
		// The mend names an offset. A seek to "latest" would skip the records that arrive until someone runs the mend.
		mend := seekSinksCommand(opened.Offsets, fmt.Sprint(cut), beyond)
		if cut == log.End {
			return newHalt("OUT_OF_RANGE", mend, "offset %d lies past the end of the partition (%d)", highest, cut)
		}
		return newHalt("OUT_OF_RANGE", mend, "Kafka lost records that were delivered up to offset %d, and cut the partition back to offset %d", highest, cut)
	case len(trimmed) > 0:
		return newHalt("OUT_OF_RANGE", seekSinksCommand(opened.Offsets, "earliest", trimmed), "offset %d is no longer retained (oldest is %d)", Lowest(opened.Offsets).Offset, log.Earliest)
	}
	return nil
}

// seekSinksCommand moves only the sinks that are stuck. The others would repeat or skip records.
func seekSinksCommand(offsets *keeperv1.PartitionOffsets, to string, sinks []string) string {
	if len(sinks) < len(offsets.Sinks) {
		to += " --sinks " + strings.Join(sinks, ",")
	}
	return seekCommand(mark.PartitionOf(offsets), to)
}

// HashNotFound is the halt of a partition whose origin is Nowhere. Its mend is
// for all the source's topics, which get their first positions together.
func HashNotFound(topics []string, hash, group string) *ingestv1.Halt {
	return newHalt("HASH_NOT_FOUND", "shunt offsets seek --topic "+strings.Join(topics, ",")+" --to earliest",
		"Redis has no hash %s, but someone else has committed offsets as group %s: set redis.offsets_key to the hash's name, or give the source a start", hash, group)
}

func seekCommand(p mark.Partition, to string) string {
	return fmt.Sprintf("shunt offsets seek --topic %s --partition %d --to %s", p.Topic, p.Number, to)
}

func newHalt(reason, mend, format string, args ...any) *ingestv1.Halt {
	return &ingestv1.Halt{Reason: reason, Detail: fmt.Sprintf(format, args...), Mend: mend}
}

// Outdated says whether the keeper's offsets for a partition call for a new
// stream. Either may be nil, for nothing stored.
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
