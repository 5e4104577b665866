// Package history judges what the sinks held against the changes written to the
// source, with one check for each promise. It does no I/O and has no lock.
//
// Changes are numbered from 1 in the order of writing, so within a source
// partition numbers rise with offsets. No two changes have the same row.
package history

import (
	"fmt"
	"sort"
)

// Promise is one of the things that Shunt guarantees.
type Promise int

// The promises P1 to P9.
const (
	NoLoss Promise = iota
	NoRepeat
	NoOlderRow
	InOrder
	DimensionsFirst
	Rebuilt
	SameBytes
	BadRecordOrBadSink
	NoSilentSkip
	promiseCount
)

func (p Promise) String() string {
	return fmt.Sprintf("P%d %s", int(p)+1, [promiseCount]string{
		"no loss", "facts once", "rows never go back", "order", "dimensions first",
		"Redis heals", "exact bytes", "bad records don't block, outages don't drop", "no silent skips",
	}[p])
}

// Tally is how one promise has fared.
type CheckCounts struct {
	Checks, Violations int
	// Examples describe the first few violations.
	Examples []string
}

// Verdict has a tally for each promise.
type Report [promiseCount]CheckCounts

const maxExamples = 5

// Expect counts a check of a promise, and a violation unless it was kept.
func (v *Report) Expect(p Promise, kept bool, format string, args ...any) {
	counts := &v[p]
	if counts.Checks++; kept {
		return
	}
	if counts.Violations++; len(counts.Examples) < maxExamples {
		counts.Examples = append(counts.Examples, fmt.Sprintf(format, args...))
	}
}

// Add takes in the counts of another verdict.
func (v *Report) Add(other Report) {
	for p, counts := range other {
		v[p].Checks += counts.Checks
		v[p].Violations += counts.Violations
	}
}

// Broken lists the promises that were violated.
func (v *Report) Broken() []Promise {
	var broken []Promise
	for p, counts := range v {
		if counts.Violations > 0 {
			broken = append(broken, Promise(p))
		}
	}
	return broken
}

// Kind says what a change should become.
type Kind int

// A Fact goes to Kafka, a Dimension sets a Redis key, a Deletion removes one, and a Bad record is a dead letter.
const (
	Fact Kind = iota
	Dimension
	Deletion
	Bad
)

// Change is one record of the source.
type Change struct {
	N         int
	Kind      Kind
	Partition int32
	Offset    int64
	// Key is the fact's in Kafka or the dimension's in Redis. All changes of a key share a partition.
	Key string
	// Row is what the sink should get.
	Row string
	// Unreadable means that no reader could get the record: it was aborted, or compacted or trimmed while unread.
	Unreadable bool
	// SkippedByOtherJob marks a bad record that another job passed over. It gets a dead letter only if Redis reads it again.
	SkippedByOtherJob bool
}

func (c *Change) String() string {
	return fmt.Sprintf("change %d (partition %d, offset %d)", c.N, c.Partition, c.Offset)
}

// History is all that was written and seen.
type History struct {
	Report
	changes    []*Change
	byRow      map[string]*Change
	keys       map[string]*redisKey
	partitions map[int32]*partition
}

type partition struct {
	// log has the changes whose offsets are known.
	log []*Change
	// latestFact is the highest number of a fact seen in Kafka.
	latestFact int
	rewind     *rewind
	seeks      []Seek
}

// New returns an empty history.
func New() *History {
	return &History{byRow: map[string]*Change{}, keys: map[string]*redisKey{}, partitions: map[int32]*partition{}}
}

func (h *History) partition(number int32) *partition {
	if h.partitions[number] == nil {
		h.partitions[number] = &partition{}
	}
	return h.partitions[number]
}

// Next returns the number that the next change gets.
func (h *History) Next() int { return len(h.changes) + 1 }

// Add numbers a change. It must come before the change is sent.
func (h *History) Add(c *Change) {
	c.N = h.Next()
	h.changes, h.byRow[c.Row] = append(h.changes, c), c
	if c.Kind == Dimension || c.Kind == Deletion {
		if h.keys[c.Key] == nil {
			h.keys[c.Key] = &redisKey{partition: h.partition(c.Partition)}
		}
		h.keys[c.Key].versions = append(h.keys[c.Key].versions, c)
	}
}

// RecordOffset notes the offset at which the source took a change.
func (h *History) RecordOffset(c *Change, offset int64) {
	p := h.partition(c.Partition)
	c.Offset, p.log = offset, append(p.log, c)
}

// SplitAt returns a partition's written changes below an offset, and the rest.
func (h *History) SplitAt(partition int32, offset int64) (below, rest []*Change) {
	log := h.partition(partition).log
	i := sort.Search(len(log), func(i int) bool { return log[i].Offset >= offset })
	return log[:i], log[i:]
}

// Truncate is for a partition that Kafka has cut back to an offset.
func (h *History) Truncate(partition int32, offset int64) {
	h.partition(partition).log, _ = h.SplitAt(partition, offset)
}

// ForgetOffsets is for a source topic that was created anew.
func (h *History) ForgetOffsets() {
	for _, p := range h.partitions {
		p.log = nil
	}
}

// changeForRow returns the change that a sink's row came from, or nil if none should have given it.
func (h *History) changeForRow(where, row string) *Change {
	c := h.byRow[row]
	if h.Expect(SameBytes, c != nil, "%s holds bytes that were never sent: %.200q", where, row); c == nil {
		return nil
	}
	if c.Unreadable {
		h.Expect(NoRepeat, false, "%s holds %s, which the source did not offer", where, c)
		return nil
	}
	return c
}
