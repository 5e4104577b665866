package deadletter

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestAShortListIsTextAndADamagedOneIsRefused(t *testing.T) {
	if list := ListOf([]int{0, 2, 3, 4, 9}); list != "1,3-5,10" {
		t.Errorf("got %q", list)
	}
	for _, bad := range []List{"?", "0", "2,1", "3-2", "1,", "1-99999999999", "z:", "z:AAAA", List(formatBitmap([]int{maxIndexes}))} {
		if _, known := bad.Set(); known {
			t.Errorf("%.20q was read", bad)
		}
	}
}

func randomIndexes(random *rand.Rand, rows int, share float64) (indexes []int) {
	for i := range rows {
		if random.Float64() < share {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

func TestAListGivesBackAnyPatternOfIndexes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, rows := range []int{0, 1, 9, 5000, 10_000, 2_700_000} {
		for _, share := range []float64{0.001, 0.5, 0.99, 1} {
			indexes := randomIndexes(random, rows, share)
			list := ListOf(indexes)
			if set, known := list.Set(); !known || !slices.Equal(set.Indexes(), indexes) {
				t.Errorf("%d of %d rows came back wrong from %.20q", len(indexes), rows, list)
			}
		}
	}
}

func TestALetterGivesUpItsRecordAndThenItsListsToFit(t *testing.T) {
	list := ListOf(randomIndexes(rand.New(rand.NewPCG(1, 2)), 100_000, 0.5)) // About 17 KB.
	l := Letter{Reason: "BAD", Value: []byte(strings.Repeat("v", 50_000)), Rows: list, Outputs: list, OutputCount: 100_000}
	for limit, want := range map[int]Letter{
		100_000: {Rows: list, Outputs: list},
		40_000:  {Omitted: true, Rows: list, Outputs: list},
		1000:    {Omitted: true, Rows: unknownList, Outputs: unknownList},
	} {
		fits := func(r *kgo.Record) bool {
			size := len(r.Value)
			for _, h := range r.Headers {
				size += len(h.Key) + len(h.Value)
			}
			return size <= limit
		}
		record := l.RecordThatFits(fits)
		got, err := Parse(&record)
		if err != nil || !fits(&record) || got.Omitted != want.Omitted || got.Rows != want.Rows || got.Outputs != want.Outputs {
			t.Errorf("within %d bytes: omitted %v, rows %.10q, outputs %.10q, error %v", limit, got.Omitted, got.Rows, got.Outputs, err)
		}
	}
}

func FuzzList(f *testing.F) {
	for _, seed := range []string{"", "?", "1,3-5", formatBitmap([]int{0, 7, 900})} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		set, known := List(text).Set()
		if !known || len(set) > 1<<16 {
			return
		}
		if again, _ := ListOf(set.Indexes()).Set(); !slices.Equal(again, set) {
			t.Errorf("%q changes when it is written again", text)
		}
	})
}
