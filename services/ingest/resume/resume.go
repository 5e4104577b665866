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
	switch opened.Halt {
	case "":
	case "BAD_OFFSET":
		return halt(opened.Halt, p, "OFFSET", "field %d of the hash %s is not an offset", p.Number, hash)
	default:
		return halt(opened.Halt, p, "earliest", "the topic was deleted and created again, so the stored offsets don't belong to it")
	}
	var trimmed []string
	for _, name := range slices.Sorted(maps.Keys(opened.Offsets.Sinks)) {
		switch offset := opened.Offsets.Sinks[name].Offset; {
		case offset > end:
			return halt("OUT_OF_RANGE", p, "latest", "offset %d lies past the end of the partition (%d)", offset, end)
		case offset < earliest:
			trimmed = append(trimmed, name)
		}
	}
	if len(trimmed) == 0 {
		return nil
	}
	to := "earliest"
	if len(trimmed) < len(opened.Offsets.Sinks) {
		to += " --sinks " + strings.Join(trimmed, ",") // The others would repeat what they have.
	}
	return halt("OUT_OF_RANGE", p, to, "offset %d is no longer retained (oldest is %d)", Lowest(opened.Offsets), earliest)
}

// HashNotFound is the halt of a partition whose origin is Nowhere.
func HashNotFound(p mark.Partition, hash, group string) *ingestv1.Halt {
	return halt("HASH_NOT_FOUND", p, "earliest",
		"Redis has no hash %s, but someone else has committed offsets as group %s: set redis.offsets_key to the hash's name, or give the source a start", hash, group)
}

func halt(reason string, p mark.Partition, to, format string, args ...any) *ingestv1.Halt {
	return &ingestv1.Halt{
		Reason: reason,
		Detail: fmt.Sprintf(format, args...),
		Mend:   fmt.Sprintf("shunt offsets seek --topic %s --partition %d --to %s", p.Topic, p.Number, to),
	}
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
