package versions

import (
	"encoding/json"
	"slices"
	"sort"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// versionRanges maps the offsets of one source partition to the versions of their rows.
// It is stored in Redis, as JSON, before any of those rows is sent.
type versionRanges struct {
	Format   int   `json:"v"`
	Timeline int64 `json:"timeline"`
	// Owner is random for each stream. A later stream's Begin changes the stored text, which fences the earlier stream.
	Owner string `json:"owner"`
	// Until is above every offset that has had a version on the timeline. Next is above every version that was assigned.
	Until int64 `json:"until"`
	Next  int64 `json:"next"`
	// Unfinished lists, in the order of their offsets, the ranges whose writes may have to be repeated after a crash.
	// Ranges are removed only from the front. Repeating a write, but not a later delete, could bring a deleted row back.
	Unfinished []versionRange `json:"open"`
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
		v.Until, v.Unfinished = 0, nil
	}
	v.Timeline, v.Owner = start.Timeline, owner
	v.Unfinished = slices.DeleteFunc(v.Unfinished, func(r versionRange) bool { return r.Until <= start.Offset })
}

// extend assigns versions, from floor up, to those of the offsets that have no version yet.
//
// It first removes the ranges whose batches Kafka has committed. committed is the sequence number of the last such batch.
// The rows of those ranges are written, and their dead letters are in Kafka, so no write has to be repeated.
func (v *versionRanges) extend(offsets chunkOffsets, floor int64, committed uint64) {
	for len(v.Unfinished) > 0 && v.Unfinished[0].sequence != 0 && v.Unfinished[0].sequence <= committed {
		v.Unfinished = v.Unfinished[1:]
	}
	if offsets.last >= v.Until {
		added := versionRange{From: max(offsets.first, v.Until), Until: offsets.last + 1, Version: max(floor, v.Next)}
		v.Unfinished, v.Until, v.Next = append(v.Unfinished, added), added.Until, added.Version+added.Until-added.From
	}
	for i := range v.Unfinished {
		if r := &v.Unfinished[i]; r.sequence == 0 && r.Until <= offsets.last+1 {
			r.sequence = offsets.sequence
		}
	}
}

// version returns an offset's version. It returns false if the offset's range has been removed, because the
// range's writes are done.
func (v *versionRanges) version(offset int64) (int64, bool) {
	i := sort.Search(len(v.Unfinished), func(i int) bool { return offset < v.Unfinished[i].Until })
	if i == len(v.Unfinished) || offset < v.Unfinished[i].From {
		return 0, false
	}
	return v.Unfinished[i].Version + offset - v.Unfinished[i].From, true
}
