package deadletter

import (
	"bytes"
	"compress/flate"
	"encoding/base64"
	"io"
	"slices"
	"strconv"
	"strings"
)

// List is the stored form of a set of a record's rows or outputs. A short list is text that counts
// from 1, such as "1,3-5". A long list is "z:" followed by a Set, compressed with DEFLATE and
// encoded in base64.
type List string

const (
	// maxTextBytes is the length above which a list is stored as a bitmap.
	maxTextBytes = 16 << 10
	bitmapPrefix = "z:"
	// maxListBytes lets a letter's two lists fit Kafka's default message size.
	// It is enough for any pattern of 2.7 million rows.
	maxListBytes = 448 << 10
	// unknownList replaces a list that was too long to store. List.Set returns false for it.
	unknownList List = "?"
	// maxIndexes limits the indexes, which bounds the memory for reading a damaged list.
	maxIndexes = 1 << 27
)

// Set is a bitmap of indexes, which count from 0. Index 0 is the lowest bit of the first byte.
type Set []byte

// Has says whether the set holds an index.
func (s Set) Has(index int) bool { return index/8 < len(s) && s[index/8]&(1<<(index%8)) != 0 }

// Add puts an index into the set.
func (s *Set) Add(index int) {
	if missing := index/8 + 1 - len(*s); missing > 0 {
		*s = append(*s, make([]byte, missing)...)
	}
	(*s)[index/8] |= 1 << (index % 8)
}

// Indexes returns the set's indexes, ascending.
func (s Set) Indexes() (indexes []int) {
	for index := range 8 * len(s) {
		if s.Has(index) {
			indexes = append(indexes, index)
		}
	}
	return indexes
}

// ListOf returns the List of the indexes, which must be ascending and count from 0. It returns "?"
// if the list would be too long.
func ListOf(indexes []int) List {
	if len(indexes) > 0 && slices.Max(indexes) >= maxIndexes {
		return unknownList
	}
	if text := formatRuns(indexes); len(text) <= maxTextBytes {
		return List(text)
	}
	if text := formatBitmap(indexes); len(text) <= maxListBytes {
		return List(text)
	}
	return unknownList
}

// formatRuns returns the text form of a list, such as "1,3-5". It stops early once the text is
// longer than maxTextBytes, because ListOf does not use such a text.
func formatRuns(indexes []int) string {
	var text []byte
	for first, last := 0, 0; first < len(indexes) && len(text) <= maxTextBytes+1; first = last + 1 {
		for last = first; last+1 < len(indexes) && indexes[last+1] == indexes[last]+1; {
			last++
		}
		text = strconv.AppendInt(append(text, ','), int64(indexes[first]+1), 10)
		if last > first {
			text = strconv.AppendInt(append(text, '-'), int64(indexes[last]+1), 10)
		}
	}
	return strings.TrimPrefix(string(text), ",")
}

func formatBitmap(indexes []int) string {
	var set Set
	for _, index := range indexes {
		set.Add(index)
	}
	// The level is valid, and a write to memory can't fail.
	var deflated bytes.Buffer
	w, _ := flate.NewWriter(&deflated, flate.DefaultCompression)
	_, _ = w.Write(set)
	_ = w.Close()
	return bitmapPrefix + base64.StdEncoding.EncodeToString(deflated.Bytes())
}

// Set returns the indexes in the list. It returns false if the list is damaged, or is "?".
func (l List) Set() (Set, bool) {
	if l == "" {
		return nil, true
	}
	if encoded, isBitmap := strings.CutPrefix(string(l), bitmapPrefix); isBitmap {
		return parseBitmap(encoded)
	}
	return parseRuns(string(l))
}

func parseBitmap(encoded string) (Set, bool) {
	inflated := flate.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(encoded)))
	set, err := io.ReadAll(io.LimitReader(inflated, maxIndexes/8+1))
	if err != nil || len(set) == 0 || len(set) > maxIndexes/8 || set[len(set)-1] == 0 {
		return nil, false
	}
	return set, true
}

func parseRuns(text string) (set Set, _ bool) {
	previous := 0
	for run := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(run, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.Atoi(from)
		last, lastErr := strconv.Atoi(to)
		if firstErr != nil || lastErr != nil || first <= previous || last < first || last > maxIndexes {
			return nil, false
		}
		for n := first; n <= last; n++ {
			set.Add(n - 1)
		}
		previous = last
	}
	return set, true
}
