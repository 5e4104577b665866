package history

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"sort"
)

// redisKey is what the history knows about one Redis key. The key's version is the number of
// the last change applied to the key, or 0.
type redisKey struct {
	partition *partition
	versions  []*Change
	// minVersion is the lowest version that explains the previous sample.
	minVersion int
}

// index returns the index in versions of the first change numbered n or higher.
func (k *redisKey) index(n int) int {
	return sort.Search(len(k.versions), func(i int) bool { return k.versions[i].N >= n })
}

// lastChangeBefore returns the last readable change numbered below n. If there is none, it
// returns a deletion numbered 0.
func (k *redisKey) lastChangeBefore(n int) *Change {
	for _, c := range slices.Backward(k.versions[:k.index(n)]) {
		if !c.Unreadable {
			return c
		}
	}
	return &Change{Kind: Deletion}
}

// lowestVersion returns the lowest version, from least on, that explains a sample of the key. held is the
// change whose row the key holds, or nil if the key is absent. possible is false if no such version exists.
func (k *redisKey) lowestVersion(held *Change, least int) (version int, possible bool) {
	if held != nil {
		return held.N, held.N >= least
	}
	if least == 0 {
		return 0, true
	}
	for _, c := range k.versions[k.index(least):] {
		if c.Kind == Deletion && !c.Unreadable {
			return c.N, true
		}
	}
	return 0, false
}

// rewind is a period in which a partition's changes are written to Redis again, because of a
// seek or a rebuild. from and until are as in AllowRewind.
type rewind struct{ from, until int }

// Indefinitely is the value of until for a rewind whose end a later call of AllowRewind will give.
const Indefinitely = math.MaxInt

// AllowRewind relaxes the checks of a partition's keys during a seek or a rebuild. The keys
// then need to hold only the changes numbered below from. The rewind ends with the first
// sample in which a change numbered until or higher is committed.
func (h *History) AllowRewind(partition int32, from, until int) {
	p := h.partition(partition)
	if p.rewind != nil {
		from = min(from, p.rewind.from)
	}
	p.rewind = &rewind{from, until}
}

// RecordFact records that a Kafka reader got a fact. Later samples must hold the dimension
// changes that precede the fact in its partition.
func (h *History) RecordFact(row string) {
	if c := h.byRow[row]; c != nil {
		p := h.partition(c.Partition)
		p.latestFact = max(p.latestFact, c.N)
	}
}

// Sample is the offsets hash and some rows, read from Redis atomically.
type Sample struct {
	// Rows has "" for a key that doesn't exist.
	Rows map[string]string
	// Committed is the offsets hash.
	Committed map[int32]int64
}

// Observe checks a sample against the previous sample, against the facts seen so far, and
// against the sample's own offsets.
func (h *History) Observe(s Sample) {
	committed := map[*partition]int{}
	for number, offset := range s.Committed {
		if below, _ := h.SplitAt(number, offset); len(below) > 0 {
			p := h.partition(number)
			committed[p] = below[len(below)-1].N
			if p.rewind != nil && committed[p] >= p.rewind.until {
				p.rewind = nil
			}
		}
	}
	for name, row := range s.Rows {
		if key := h.keys[name]; key != nil {
			h.observeKey(name, key, row, committed[key.partition])
		}
	}
}

func (h *History) observeKey(name string, key *redisKey, row string, committed int) {
	var held *Change
	if row != "" {
		if held = h.changeForRow(name, row); held == nil {
			return
		}
	}
	limit := Indefinitely
	if d := key.partition.rewind; d != nil {
		limit = d.from
	}
	expect := func(p Promise, below int, why string) int {
		need := key.lastChangeBefore(min(below, limit))
		version, kept := key.lowestVersion(held, need.N)
		if limit > 0 {
			h.Expect(p, kept, "%s holds %v, older than %s, %s", name, held, need, why)
		}
		return version
	}
	expect(NoLoss, committed+1, "which is committed")
	expect(DimensionsFirst, key.partition.latestFact, "which precedes a fact in Kafka")
	key.minVersion = expect(NoOlderRow, key.minVersion+1, "which it held before")
}

// Keys lists the Redis keys of all changes.
func (h *History) Keys() []string { return slices.Sorted(maps.Keys(h.keys)) }

// CheckFinalRows returns an error unless rows has the last version of every key.
func (h *History) CheckFinalRows(rows map[string]string) error {
	var wrong []string
	for name, key := range h.keys {
		last, want := key.lastChangeBefore(Indefinitely), ""
		if last.Kind == Dimension {
			want = last.Row
		}
		if rows[name] != want {
			wrong = append(wrong, fmt.Sprintf("%s holds %v, not %s", name, h.byRow[rows[name]], last))
		}
	}
	if len(wrong) > 0 {
		return fmt.Errorf("%d of %d keys are wrong: %s", len(wrong), len(h.keys), slices.Min(wrong))
	}
	return nil
}
