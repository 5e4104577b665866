// Package resume holds the ingest's rules for where reading starts, and for when
// it must not. It does no I/O.
package resume

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	ingestv1 "github.com/shunt-cdc/shunt/gen/shunt/ingest/v1"
	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// Evidence is what is known of a source, over all its partitions, when the keeper holds nothing for it.
type Evidence struct {
	// Marks and Foreign say whether the group has offsets of Shunt's, and of someone else's.
	Marks, Foreign bool
	// StartGiven says whether the pipeline file has a start for the source.
	StartGiven bool
}

// Origin is where a partition with no stored position starts.
type Origin int

const (
	// FromBeginning is for a partition added later, or one whose position Redis lost.
	FromBeginning Origin = iota
	// FromStart is the source's start, stored for all its partitions at once.
	FromStart
	// Nowhere halts the source: someone has read it as this group, so the hash's name is probably wrong.
	Nowhere
)

// OriginOf decides for a source that the keeper holds nothing for.
func OriginOf(e Evidence) Origin {
	switch {
	case e.Marks:
		return FromBeginning
	case e.Foreign && !e.StartGiven:
		return Nowhere
	}
	return FromStart
}

// Lowest returns where reading resumes: each sink skips what it has.
func Lowest(offsets *keeperv1.PartitionOffsets) int64 {
	lowest := int64(math.MaxInt64)
	for _, position := range offsets.Sinks {
		lowest = min(lowest, position.Offset)
	}
	return lowest
}

// Halt returns why an opened partition must not be read, or nil. The source
// holds the offsets [earliest, end), and hash names its offsets hash.
func Halt(opened *keeperv1.OpenedPartition, earliest, end int64, hash string) *ingestv1.Halt {
	p := mark.PartitionOf(opened.Offsets)
	switch {
	case opened.Halt == "BAD_OFFSET":
		to := "current" // It repeats and skips nothing, but needs a position to go back to.
		if len(opened.Offsets.Sinks) == 0 {
			to = "earliest"
		}
		return halt(opened.Halt, seek(p, to), "field %d of the hash %s is not an offset", p.Number, hash)
	case opened.Halt != "":
		return halt(opened.Halt, seek(p, "earliest"), "the topic was deleted and created again, so the stored offsets don't belong to it")
	}
	var trimmed, beyond []string
	highest := int64(0)
	for _, name := range slices.Sorted(maps.Keys(opened.Offsets.Sinks)) {
		offset := opened.Offsets.Sinks[name].Offset
		if highest = max(highest, offset); offset > end {
			beyond = append(beyond, name)
		} else if offset < earliest {
			trimmed = append(trimmed, name)
		}
	}
	switch {
	case len(beyond) > 0:
		return halt("OUT_OF_RANGE", seekSinks(opened.Offsets, "latest", beyond), "offset %d lies past the end of the partition (%d)", highest, end)
	case len(trimmed) > 0:
		return halt("OUT_OF_RANGE", seekSinks(opened.Offsets, "earliest", trimmed), "offset %d is no longer retained (oldest is %d)", Lowest(opened.Offsets), earliest)
	}
	return nil
}

// Cut is where Kafka cut a partition back to, after losing records that a stream had read.
type Cut struct {
	To int64
	// Opened is what the keeper had when that stream began. It is nil for no cut.
	Opened *keeperv1.PartitionOffsets
}

// Halt stops a partition in which some sink has passed the cut, until a seek.
// Reading on would skip the records that have taken the lost ones' offsets.
func (c Cut) Halt(opened *keeperv1.OpenedPartition) *ingestv1.Halt {
	if c.Opened == nil || opened.Halt != "" {
		return nil
	}
	var passed []string
	for _, name := range slices.Sorted(maps.Keys(opened.Offsets.Sinks)) {
		if at := opened.Offsets.Sinks[name]; at.Offset > c.To && at.Timeline == c.Opened.Sinks[name].GetTimeline() {
			passed = append(passed, name)
		}
	}
	if len(passed) == 0 {
		return nil
	}
	return halt("OUT_OF_RANGE", seekSinks(opened.Offsets, fmt.Sprint(c.To), passed), "Kafka lost records that were delivered, and cut the partition back to offset %d", c.To)
}

// seekSinks moves only the sinks that are stuck. The others would repeat or skip records.
func seekSinks(offsets *keeperv1.PartitionOffsets, to string, sinks []string) string {
	if len(sinks) < len(offsets.Sinks) {
		to += " --sinks " + strings.Join(sinks, ",")
	}
	return seek(mark.PartitionOf(offsets), to)
}

// HashNotFound is the halt of a partition whose origin is Nowhere. Its mend is
// for all the source's topics, which get their first positions together.
func HashNotFound(topics []string, hash, group string) *ingestv1.Halt {
	return halt("HASH_NOT_FOUND", "shunt offsets seek --topic "+strings.Join(topics, ",")+" --to earliest",
		"Redis has no hash %s, but someone else has committed offsets as group %s: set redis.offsets_key to the hash's name, or give the source a start", hash, group)
}

func seek(p mark.Partition, to string) string {
	return fmt.Sprintf("shunt offsets seek --topic %s --partition %d --to %s", p.Topic, p.Number, to)
}

func halt(reason, mend, format string, args ...any) *ingestv1.Halt {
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
