package deadletter

import (
	"strconv"
	"strings"
)

// List names some of a record's rows or outputs, counted from 1, such as "1,3-5".
type List string

const (
	// A longer list would crowd the record out of its letter. It becomes unknown, which Set refuses.
	maxListBytes      = 16 << 10
	unknown      List = "?"
	maxListed         = 1 << 22
)

// ListOf lists ascending indexes, which count from 0.
func ListOf(indexes []int) List {
	var runs []string
	for first, last := 0, 0; first < len(indexes); first = last + 1 {
		for last = first; last+1 < len(indexes) && indexes[last+1] == indexes[last]+1; {
			last++
		}
		run := strconv.Itoa(indexes[first] + 1)
		if last > first {
			run += "-" + strconv.Itoa(indexes[last]+1)
		}
		runs = append(runs, run)
	}
	if text := strings.Join(runs, ","); len(text) <= maxListBytes {
		return List(text)
	}
	return unknown
}

// Set returns the indexes, from 0, or false for a list that doesn't tell them.
func (l List) Set() (map[int]bool, bool) {
	set, previous := map[int]bool{}, 0
	if l == "" {
		return set, true
	}
	for run := range strings.SplitSeq(string(l), ",") {
		from, to, isRange := strings.Cut(run, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.Atoi(from)
		last, lastErr := strconv.Atoi(to)
		if firstErr != nil || lastErr != nil || first <= previous || last < first || last > maxListed {
			return nil, false
		}
		for n := first; n <= last; n++ {
			set[n-1] = true
		}
		previous = last
	}
	return set, true
}
