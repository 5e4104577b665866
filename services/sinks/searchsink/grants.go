package searchsink

import (
	"encoding/json"
	"slices"
	"sort"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// grants says which version each record of one source partition gives its
// documents. It is stored in Redis before any of them is sent.
type grants struct {
	Format   int   `json:"v"`
	Timeline int64 `json:"timeline"`
	// Owner differs for each stream, so a later stream's Begin fences this one.
	Owner string `json:"owner"`
	// Until is past every offset that was ever granted on the timeline, and Next past every version.
	Until int64 `json:"until"`
	Next  int64 `json:"next"`
	// Open lists, in order, the grants that a replay may have to write again.
	// They leave from the front only: to repeat a write but not the delete after
	// it could revive a document.
	Open []grant `json:"open"`
}

// grant gives the offsets [From, Until) consecutive versions.
type grant struct {
	From    int64 `json:"from"`
	Until   int64 `json:"until"`
	Version int64 `json:"version"`
	// sequence is that of the batch in which this stream reached the grant's end, or 0.
	sequence uint64
}

// span is the offsets of a partition's first and last write in a chunk, and the batch of the last.
type span struct {
	first, last int64
	sequence    uint64
}

func parseGrants(text string) (*grants, bool) {
	g := &grants{Format: mark.FormatVersion}
	if text == "" {
		return g, true
	}
	g.Format = 0
	return g, json.Unmarshal([]byte(text), g) == nil && g.Format == mark.FormatVersion
}

func (g *grants) text() string {
	text, _ := json.Marshal(g) // Numbers and strings always encode.
	return string(text)
}

// begin hands the partition to a stream. After a seek, every offset gets a new version.
func (g *grants) begin(start mark.Position, owner string) {
	if g.Timeline != start.Timeline {
		g.Until, g.Open = 0, nil
	}
	g.Timeline, g.Owner = start.Timeline, owner
	g.Open = slices.DeleteFunc(g.Open, func(open grant) bool { return open.Until <= start.Offset })
}

// extend grants versions, from floor up, to the offsets of s that have none yet.
// It closes the grants that Kafka has committed, with their dead letters.
func (g *grants) extend(s span, floor int64, committed uint64) {
	for len(g.Open) > 0 && g.Open[0].sequence != 0 && g.Open[0].sequence <= committed {
		g.Open = g.Open[1:]
	}
	if s.last >= g.Until {
		fresh := grant{From: max(s.first, g.Until), Until: s.last + 1, Version: max(floor, g.Next)}
		g.Open, g.Until, g.Next = append(g.Open, fresh), fresh.Until, fresh.Version+fresh.Until-fresh.From
	}
	for i := range g.Open {
		if open := &g.Open[i]; open.sequence == 0 && open.Until <= s.last+1 {
			open.sequence = s.sequence
		}
	}
}

// version returns an offset's version, or false if its grant is closed and its writes are done.
func (g *grants) version(offset int64) (int64, bool) {
	i := sort.Search(len(g.Open), func(i int) bool { return offset < g.Open[i].Until })
	if i == len(g.Open) || offset < g.Open[i].From {
		return 0, false
	}
	return g.Open[i].Version + offset - g.Open[i].From, true
}
