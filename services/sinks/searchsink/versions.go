package searchsink

import (
	"encoding/json"
	"slices"
	"sort"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// versionRanges maps the offsets of one source partition to the versions of their documents.
// It is stored in Redis, as JSON, before any of those documents is sent.
type versionRanges struct {
	Format   int   `json:"v"`
	Timeline int64 `json:"timeline"`
	// Owner is random for each stream. A later stream's Begin changes the stored text, which fences the earlier stream.
	Owner string `json:"owner"`
	// Until is above every offset that has had a version on the timeline. Next is above every version that was assigned.
	Until int64 `json:"until"`
	Next  int64 `json:"next"`
	// Open lists, in the order of their offsets, the ranges whose writes may have to be repeated after a crash.
	// Ranges are removed only from the front. Repeating a write, but not a later delete, could bring a deleted document back.
	Open []versionRange `json:"open"`
}

// versionRange gives the offsets [From, Until) consecutive versions, starting at Version.
type versionRange struct {
	From    int64 `json:"from"`
	Until   int64 `json:"until"`
	Version int64 `json:"version"`
	// sequence is the number of the batch in which this stream reached the end of the range. It is 0 until then.
	sequence uint64
}

// chunkOffsets has the offsets of a partition's first and last write in a chunk, and the sequence number of
// the last write's batch.
type chunkOffsets struct {
	first, last int64
	sequence    uint64
}

// parseVersionRanges returns false for a text of an unknown format. An empty text means that nothing is stored.
func parseVersionRanges(text string) (*versionRanges, bool) {
	v := &versionRanges{Format: mark.FormatVersion}
	if text == "" {
		return v, true
	}
	v.Format = 0
	return v, json.Unmarshal([]byte(text), v) == nil && v.Format == mark.FormatVersion
}

func (v *versionRanges) text() string {
	text, _ := json.Marshal(v) // Numbers and strings always encode.
	return string(text)
}

// begin makes a stream the owner, and removes the ranges below the stream's start.
// A seek starts a new timeline, on which every offset gets a new version.
func (v *versionRanges) begin(start mark.Position, owner string) {
	if v.Timeline != start.Timeline {
		v.Until, v.Open = 0, nil
	}
	v.Timeline, v.Owner = start.Timeline, owner
	v.Open = slices.DeleteFunc(v.Open, func(r versionRange) bool { return r.Until <= start.Offset })
}

// extend assigns versions, from floor up, to those of the offsets that have no version yet.
//
// It first removes the ranges whose batches Kafka has committed. committed is the sequence number of the last such batch.
// The documents of those ranges are written, and their dead letters are in Kafka, so no write has to be repeated.
func (v *versionRanges) extend(offsets chunkOffsets, floor int64, committed uint64) {
	for len(v.Open) > 0 && v.Open[0].sequence != 0 && v.Open[0].sequence <= committed {
		v.Open = v.Open[1:]
	}
	if offsets.last >= v.Until {
		added := versionRange{From: max(offsets.first, v.Until), Until: offsets.last + 1, Version: max(floor, v.Next)}
		v.Open, v.Until, v.Next = append(v.Open, added), added.Until, added.Version+added.Until-added.From
	}
	for i := range v.Open {
		if r := &v.Open[i]; r.sequence == 0 && r.Until <= offsets.last+1 {
			r.sequence = offsets.sequence
		}
	}
}

// version returns an offset's version. It returns false if the offset's range has been removed, because the
// range's writes are done.
func (v *versionRanges) version(offset int64) (int64, bool) {
	i := sort.Search(len(v.Open), func(i int) bool { return offset < v.Open[i].Until })
	if i == len(v.Open) || offset < v.Open[i].From {
		return 0, false
	}
	return v.Open[i].Version + offset - v.Open[i].From, true
}
