package wire

import (
	"cmp"
	"errors"
	"fmt"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
)

// CheckFetched returns an error unless each PartitionData has a valid offset range that is not empty, and
// their sizes add up to the size of data.
func CheckFetched(f *flowv1.Fetched, data []byte) error {
	total := 0
	for _, p := range f.Partitions {
		if p.From < 0 || p.Until <= p.From {
			return fmt.Errorf("a partition's data covers [%d, %d)", p.From, p.Until)
		}
		total += int(p.Size)
	}
	if total != len(data) {
		return fmt.Errorf("the partitions' sizes add up to %d bytes, but data has %d", total, len(data))
	}
	return nil
}

// CheckWrites returns an error unless a batch's columns agree with each other and with its data. If a batch
// passes, neither its indexes nor a Cursor over it can go out of bounds.
func CheckWrites(b *flowv1.Writes, data []byte) error {
	if len(b.Targets) != len(b.Offsets) {
		return fmt.Errorf("%d targets for %d writes", len(b.Targets), len(b.Offsets))
	}
	if n := len(b.TimestampDeltas); n != 0 && n != len(b.Offsets) {
		return fmt.Errorf("%d timestamps for %d writes", n, len(b.Offsets))
	}
	// parts has the number of byte strings in a write to each destination: the key, the value, and the header
	// values.
	parts := make([]int, len(b.Destinations))
	for i, d := range b.Destinations {
		if d.GetSink() == nil {
			return errors.New("a destination names no sink")
		}
		parts[i] = 2 + len(d.GetKafka().GetHeaderNames())
	}
	total := 0
	for _, target := range b.Targets {
		if int(target) >= len(parts) {
			return fmt.Errorf("a write names destination %d of %d", target, len(parts))
		}
		total += parts[target]
	}
	return cmp.Or(checkRanges(b.Ranges, b.Offsets), checkLengths(b.Lengths, total, data))
}

// checkRanges checks that each write belongs to a range, and that a range's offsets lie inside it and never
// decrease.
func checkRanges(ranges []*flowv1.Range, offsets []int64) error {
	for _, r := range ranges {
		if r.From < 0 || r.Until < r.From || int(r.Count) > len(offsets) {
			return fmt.Errorf("range [%d, %d) with %d entries does not fit the batch", r.From, r.Until, r.Count)
		}
		floor := r.From
		for _, offset := range offsets[:r.Count] {
			if offset < floor || offset >= r.Until {
				return fmt.Errorf("offset %d is out of order or outside its range [%d, %d)", offset, r.From, r.Until)
			}
			floor = offset
		}
		offsets = offsets[r.Count:]
	}
	if len(offsets) > 0 {
		return fmt.Errorf("%d entries belong to no range", len(offsets))
	}
	return nil
}

// checkLengths checks that there are want lengths, and that they add up to the size of data.
func checkLengths(lengths []int32, want int, data []byte) error {
	if len(lengths) != want {
		return fmt.Errorf("%d lengths where %d are needed", len(lengths), want)
	}
	total := 0
	for _, n := range lengths {
		if n < Null {
			return fmt.Errorf("a length is %d", n)
		}
		total += int(max(n, 0))
	}
	if total != len(data) {
		return fmt.Errorf("the lengths add up to %d bytes, but data has %d", total, len(data))
	}
	return nil
}
