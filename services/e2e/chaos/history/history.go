// Package history checks the contents of the sinks against the changes written to the source, with
// one check for each promise. kafka.go checks Kafka's output at the end of a run, and redis.go checks
// samples of Redis during the run. The package does no I/O, and the caller must serialize all calls.
//
// Changes are numbered from 1 in the order of writing, so within a source
// partition numbers rise with offsets. No two changes have the same row.
package history

import (
	"fmt"
	"sort"
)

// Promise is one of the guarantees in docs/glossary.md.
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

// CheckCounts counts the checks and the violations of one promise.
type CheckCounts struct {
	Checks, Violations int
	// Examples describe the first few violations.
	Examples []string
}

// Report has the counts of each promise.
type Report [promiseCount]CheckCounts

const maxExamples = 5

// Expect counts one check of a promise. If kept is false, it also counts a violation.
func (v *Report) Expect(p Promise, kept bool, format string, args ...any) {
	counts := &v[p]
	if counts.Checks++; kept {
		return
	}
	if counts.Violations++; len(counts.Examples) < maxExamples {
		counts.Examples = append(counts.Examples, fmt.Sprintf(format, args...))
	}
}

// Add adds the counts of another report.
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
	// Key is a fact's Kafka key or a dimension's Redis key. All changes of a key share a partition.
	Key string
	// Row is what the sink should get.
	Row string
	// Unreadable means that the pipeline could not read the record: it was aborted, or it was
	// compacted or trimmed before it was read.
	Unreadable bool
	// SkippedByOtherJob marks a bad record that another job skipped. Such a record gets a dead
	// letter only if it is reread for Redis.
	SkippedByOtherJob bool
}

func (c *Change) String() string {
	return fmt.Sprintf("change %d (partition %d, offset %d)", c.N, c.Partition, c.Offset)
}

// History holds every change that was written to the source, and what was seen of the sinks.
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

// Add gives a change the next number. Call Add before the change is sent.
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

// RecordOffset records the offset that a change got in the source.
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

// Truncate forgets a partition's offsets from offset on. Call it when Kafka has truncated the partition.
func (h *History) Truncate(partition int32, offset int64) {
	h.partition(partition).log, _ = h.SplitAt(partition, offset)
}

// ForgetOffsets forgets all offsets. Call it when the source topic is recreated.
func (h *History) ForgetOffsets() {
	for _, p := range h.partitions {
		p.log = nil
	}
}

// changeForRow returns the change that a sink's row came from. If no readable change has
// that row, it counts a violation and returns nil.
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
