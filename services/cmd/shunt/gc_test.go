package main

import "testing"

func TestTheHeapGrowsByItsHeadroomWhateverItsSize(t *testing.T) {
	for liveMiB, want := range map[uint64]int{0: 300, 4: 300, 12: 100, 24: 50, 1000: 25} {
		if got := gcPercent(liveMiB<<20, 12<<20); got != want {
			t.Errorf("%d MiB: GOGC is %d, want %d", liveMiB, got, want)
		}
	}
}
