package ingest

import (
	"slices"
	"testing"
	"time"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

func TestOnlyThePartitionsThatTrailAreRead(t *testing.T) {
	now := time.UnixMilli(100_000)
	for name, c := range map[string]struct {
		times map[int32]int64
		read  []int32
	}{
		"one trails":           {map[int32]int64{0: 50_000, 1: 10_000}, []int32{1}},
		"two are close":        {map[int32]int64{0: 10_900, 1: 10_000}, []int32{0, 1}},
		"one cannot be read":   {map[int32]int64{0: 0, 1: 10_000}, []int32{0}},
		"all are nearly there": {map[int32]int64{0: 99_500}, []int32{0, 1, 2}},
	} {
		next := nextTimestamps{}
		for number, at := range c.times {
			next[mark.Partition{Number: number}] = at
		}
		read := slices.DeleteFunc([]int32{0, 1, 2}, func(number int32) bool { return next.isAhead(mark.Partition{Number: number}, next.slowest(), now) })
		if !slices.Equal(read, c.read) {
			t.Errorf("%s: %v are read, want %v", name, read, c.read)
		}
	}
}
