package route

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
)

// Names come from records, so only maxCounts are told apart. The rest share otherName.
const (
	maxCounts = 10_000
	otherName = "(other)"
)

// Stats holds the counts of any number of Splitters. The zero value is ready, and goroutines may share it.
type Stats struct {
	mu             sync.Mutex
	batches, bytes uint64
	counts         map[countKey]*uint64
}

type countKind uint8

const (
	sourceCount countKind = iota
	controlCount
	outputCount
	deadCount
	unroutedCount
	repeatCount
	missCount
)

// countKey names a count. group is an output's sink, or an unrouted table's topic.
type countKey struct {
	kind               countKind
	route, group, name string
}

// tally is a Splitter's share of a count, which it hands over once per batch.
type tally struct {
	key     countKey
	pending uint64
	total   *uint64
}

func (s *Splitter) tally(key countKey) *tally {
	t := s.tallies[key]
	if t == nil {
		t = &tally{key: key}
		s.tallies[key] = t
	}
	return t
}

func (s *Splitter) count(t *tally, n uint64) {
	if t.pending == 0 {
		s.counted = append(s.counted, t)
	}
	t.pending += n
}

func (s *Splitter) dropCounts() {
	for _, t := range s.counted {
		t.pending = 0
	}
	s.counted = s.counted[:0]
}

func (s *Splitter) publishCounts(bytes int) {
	for _, target := range s.out.targets {
		s.count(s.out.used[target].tally, 1)
	}
	s.stats.mu.Lock()
	defer s.stats.mu.Unlock()
	s.stats.batches++
	s.stats.bytes += uint64(bytes)
	for _, t := range s.counted {
		if t.total == nil {
			t.total = s.stats.total(t.key)
		}
		*t.total += t.pending
		t.pending = 0
	}
}

func (st *Stats) total(key countKey) *uint64 {
	if st.counts == nil {
		st.counts = map[countKey]*uint64{}
	}
	if st.counts[key] == nil && len(st.counts) >= maxCounts && key.kind != controlCount && key.kind != deadCount {
		if key.name = otherName; key.kind == unroutedCount {
			key.group = otherName
		}
	}
	if st.counts[key] == nil {
		st.counts[key] = new(uint64)
	}
	return st.counts[key]
}

// Snapshot returns the counts as they are between two batches.
func (st *Stats) Snapshot() *routerv1.GetStatsResponse {
	st.mu.Lock()
	all := &routerv1.GetStatsResponse{Batches: st.batches, Bytes: st.bytes}
	counts := make(map[countKey]uint64, len(st.counts))
	for key, total := range st.counts {
		counts[key] = *total
	}
	st.mu.Unlock()

	for _, k := range slices.SortedFunc(maps.Keys(counts), compareKeys) {
		switch n := counts[k]; k.kind {
		case sourceCount:
			all.Records += n
			all.Sources = append(all.Sources, &routerv1.SourceCount{Topic: k.name, Count: n})
		case controlCount:
			all.Controls = append(all.Controls, &routerv1.ControlCount{Kind: k.name, Count: n})
		case outputCount:
			all.Outputs = append(all.Outputs, &routerv1.OutputCount{Route: k.route, Sink: k.group, Destination: k.name, Count: n})
		case deadCount:
			all.DeadLetters = append(all.DeadLetters, &routerv1.DeadLetterCount{Route: k.route, Reason: k.name, Count: n})
		case unroutedCount:
			all.Unrouted = append(all.Unrouted, &routerv1.UnroutedCount{Topic: k.group, Table: k.name, Count: n})
		case repeatCount:
			all.Repeats = append(all.Repeats, &routerv1.RepeatCount{Route: k.route, Count: n})
		case missCount:
			all.LookupMisses = append(all.LookupMisses, &routerv1.LookupMissCount{Route: k.route, Lookup: k.name, Count: n})
		}
	}
	return all
}

func compareKeys(a, b countKey) int {
	return cmp.Or(strings.Compare(a.route, b.route), strings.Compare(a.group, b.group), strings.Compare(a.name, b.name))
}
