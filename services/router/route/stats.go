package route

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
)

// The names in counts come from records, so there is no limit to their variety.
// Once Stats has maxCounts counts, further names are counted together as otherName.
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

// countKey identifies a count. group is the sink of an output, or the topic of an unrouted table.
// Snapshot shows what name means for each kind.
type countKey struct {
	kind               countKind
	route, group, name string
}

// counter is one Splitter's share of a count. The Splitter adds the share to Stats once for each batch, so records take no lock.
type counter struct {
	key countKey
	// pending is the count of the current pass.
	pending uint64
	// total points into Stats, and is used only under its lock. It is nil until the first publishCounts.
	total *uint64
}

func (s *Splitter) counterOf(key countKey) *counter {
	c := s.counters[key]
	if c == nil {
		c = &counter{key: key}
		s.counters[key] = c
	}
	return c
}

func (s *Splitter) count(c *counter, n uint64) {
	if c.pending == 0 {
		s.pass.counters = append(s.pass.counters, c)
	}
	c.pending += n
}

// publishCounts counts the writes of the last pass, and adds all counts of that pass to Stats.
func (s *Splitter) publishCounts(inputBytes int) {
	for _, target := range s.out.targets {
		s.count(s.out.destinations[target].counter, 1)
	}
	s.stats.mu.Lock()
	defer s.stats.mu.Unlock()
	s.stats.batches++
	s.stats.bytes += uint64(inputBytes)
	for _, c := range s.pass.counters {
		if c.total == nil {
			c.total = s.stats.total(c.key)
		}
		*c.total += c.pending
		c.pending = 0
	}
}

// total returns the shared count for a key. The caller holds st.mu.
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

// Snapshot returns the counts. It has either all counts of a batch or none of them.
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
