package keeper

import (
	"encoding/json"
	"fmt"
	"hash/fnv"
	"strconv"

	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/offset-keeper/positions"
)

// storedEntry is the keeper's JSON entry for one partition. It holds all of a positions.State
// except the value of the offsets hash.
type storedEntry struct {
	Version int                            `json:"version"`
	Sinks   map[string]positions.SinkState `json:"sinks"`
	TopicID string                         `json:"topic_id,omitempty"`
	Written int64                          `json:"written"`
}

// storedState is a partition's state together with the exact text of its entry, which a swap
// compares.
type storedState struct {
	positions.State
	// entryJSON is nil if the partition has no entry.
	entryJSON *string
}

// decodeState builds a state from a partition's entry and its field in the offsets hash. Each is
// nil if it is missing.
func decodeState(entryText, hash *string) (storedState, error) {
	s := storedState{HashValue: hash, entryJSON: entryText}
	if entryText == nil {
		return s, nil
	}
	var e storedEntry
	if err := json.Unmarshal([]byte(*entryText), &e); err != nil || e.Version != mark.FormatVersion || len(e.Sinks) == 0 {
		return s, mark.UnknownFormat("the entry")
	}
	s.Sinks, s.TopicID, s.WrittenOffset = e.Sinks, e.TopicID, e.Written
	return s, nil
}

func encodeState(state positions.State) storedState {
	s := storedState{State: state}
	if state.Sinks != nil {
		text, _ := json.Marshal(storedEntry{mark.FormatVersion, state.Sinks, state.TopicID, state.WrittenOffset}) // Numbers and strings always encode.
		s.entryJSON = new(string(text))
	}
	return s
}

// swapValues returns the entry and the field of the offsets hash in the form that swap.lua
// compares: "=" and the text, or "" for a missing value.
func (s storedState) swapValues() [2]string {
	var texts [2]string
	for i, text := range []*string{s.entryJSON, s.HashValue} {
		if text != nil {
			texts[i] = "=" + *text
		}
	}
	return texts
}

// etag returns a hash of the stored texts, or "" if nothing is stored.
func (s storedState) etag() string {
	if s.entryJSON == nil && s.HashValue == nil {
		return ""
	}
	h := fnv.New64a()
	fmt.Fprintf(h, "%q", s.swapValues())
	return strconv.FormatUint(h.Sum64(), 36)
}

// resumeOffset returns the offset at which a sink would resume according to the keeper, without the
// sink's mark. A valid edit of the offsets hash applies to all sinks. For an empty or unknown sink
// name, the result is the lowest offset of all sinks.
func (s storedState) resumeOffset(sink string) (offset int64, known bool) {
	if edit, valid := s.HashOffset(); valid && s.HashEdited() {
		return edit, true
	}
	for _, name := range []string{sink, positions.AllSinks} {
		if stored, found := s.Sinks[name]; found && sink != "" {
			return stored.Offset, true
		}
	}
	return s.WrittenOffset, s.Sinks != nil
}
