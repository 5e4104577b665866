package history

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// historyOf returns a history of one partition, with one change for each word. Change n has
// the offset n-1 and the row "n". A word is a kind followed by a key. The kinds are f (fact),
// d (dimension), x (deletion) and b (bad). A ! before the word makes the change Unreadable.
func historyOf(words string) *History {
	h := New()
	for i, word := range strings.Fields(words) {
		word, gone := strings.CutPrefix(word, "!")
		c := &Change{Kind: Kind(strings.Index("fdxb", word[:1])), Key: word[1:], Row: strconv.Itoa(i + 1), Unreadable: gone}
		h.Add(c)
		h.RecordOffset(c, int64(i))
	}
	return h
}

func expectBroken(t *testing.T, h *History, want []Promise) {
	t.Helper()
	if got := h.Broken(); !slices.Equal(got, want) {
		t.Errorf("broken: %v, want %v\n%+v", got, want, h.Report)
	}
}

func TestEachWrongOutputBreaksItsOwnPromise(t *testing.T) {
	back := &Seek{To: 2, Earliest: 3, Latest: 5}
	for _, c := range []struct {
		name, source, facts, dead string
		seek                      *Seek
		broken                    []Promise
	}{
		{"right", "fA fB dC b fA", "2 1 5", "4", nil, nil},
		{"lost", "fA fA fA", "1 3", "", nil, []Promise{NoLoss}},
		{"repeated", "fA fA fA", "1 2 1 2 3", "", nil, []Promise{NoRepeat}},
		{"reordered", "fA fA fA", "1 3 2", "", nil, []Promise{InOrder}},
		{"aborted record delivered", "fA !fA", "1 2", "", nil, []Promise{NoRepeat}},
		{"dimension delivered", "fA dB", "1 2", "", nil, []Promise{NoRepeat}},
		{"re-encoded", "fA", "1.0", "", nil, []Promise{NoLoss, SameBytes}},
		{"bad record dropped", "fA b", "1", "", nil, []Promise{BadRecordOrBadSink}},
		{"bad record twice", "b", "", "1 1", nil, []Promise{NoRepeat}},
		{"good record taken for bad", "fA", "1", "1", nil, []Promise{BadRecordOrBadSink}},
		{"seek turns at once", "fA fA fA fA fA", "1 2 2 3 4 5", "", back, nil},
		{"seek turns late", "fA fA fA fA fA", "1 2 3 4 2 3 4 5", "", back, nil},
		{"seek ignored", "fA fA fA fA fA", "1 2 3 4 5", "", back, []Promise{NoLoss}},
		{"seek goes too far back", "fA fA fA fA fA", "1 2 1 2 3 4 5", "", back, []Promise{NoRepeat}},
		{"seek obeyed twice", "fA fA fA fA fA", "1 2 2 2 3 4 5", "", back, []Promise{NoRepeat}},
		{"repeat after a seek", "fA fA fA fA fA", "1 2 2 3 4 4 5", "", back, []Promise{NoRepeat}},
	} {
		t.Run(c.name, func(t *testing.T) {
			h := historyOf(c.source)
			if c.seek != nil {
				h.RecordSeek(0, *c.seek)
			}
			h.CheckKafka(strings.Fields(c.facts), strings.Fields(c.dead))
			expectBroken(t, h, c.broken)
		})
	}
}

func TestEachWrongSampleBreaksItsOwnPromise(t *testing.T) {
	// A step is "fact N", "rewind FROM UNTIL" or "holds ROW COMMITTED". The last is a sample of
	// key A, in which row 0 means that the key is absent.
	for _, c := range []struct {
		name, source, steps string
		broken              []Promise
	}{
		{"right", "dA fB dA xA dA", "holds 0 0, fact 2, holds 1 2, holds 3 2, holds 0 4, holds 5 5", nil},
		{"older row", "dA dA", "holds 2 0, holds 1 0", []Promise{NoOlderRow}},
		{"row vanishes", "dA dA", "holds 1 0, holds 0 0", []Promise{NoOlderRow}},
		{"deleted row returns", "dA xA", "holds 1 0, holds 0 0, holds 1 0", []Promise{NoOlderRow}},
		{"fact first", "dA dA fB", "fact 3, holds 1 0", []Promise{DimensionsFirst}},
		{"fact before a deletion", "dA xA fB", "fact 3, holds 1 0", []Promise{DimensionsFirst}},
		{"fact after a compacted change", "dA !dA fB", "fact 3, holds 1 0", nil},
		{"committed early", "dA dA", "holds 1 2", []Promise{NoLoss}},
		{"unknown row", "dA", "holds 9 0", []Promise{SameBytes}},
		{"rebuild", "dA dA fB dA", "fact 3, holds 2 3, rewind 0 4, holds 0 0, holds 1 1, holds 4 4", nil},
		{"older row after a rebuild", "dA dA dA", "rewind 0 2, holds 0 0, holds 3 2, holds 2 2", []Promise{NoOlderRow}},
		{"seek", "dA dA dA dA", "holds 4 4, rewind 3 5, holds 3 3, holds 4 4", nil},
		{"seek goes too far back", "dA dA dA dA", "holds 4 4, rewind 3 5, holds 1 0", []Promise{NoOlderRow}},
	} {
		t.Run(c.name, func(t *testing.T) {
			h := historyOf(c.source)
			for step := range strings.SplitSeq(c.steps, ", ") {
				var verb string
				var a, b int
				_, _ = fmt.Sscan(step, &verb, &a, &b) // A fact has no second number.
				switch row := strings.TrimPrefix(strconv.Itoa(a), "0"); verb {
				case "fact":
					h.RecordFact(row)
				case "rewind":
					h.AllowRewind(0, a, b)
				case "holds":
					h.Observe(Sample{Rows: map[string]string{"A": row}, Committed: map[int32]int64{0: int64(b)}})
				}
			}
			expectBroken(t, h, c.broken)
		})
	}
}

func TestFinalRowsMustBeTheLastVersionOfEveryKey(t *testing.T) {
	h := historyOf("dA dA dB xB dC !dC")
	if err := h.CheckFinalRows(map[string]string{"A": "2", "C": "5"}); err != nil {
		t.Error(err)
	}
	for _, rows := range []map[string]string{{"A": "1", "C": "5"}, {"A": "2"}, {"A": "2", "B": "3", "C": "5"}} {
		if h.CheckFinalRows(rows) == nil {
			t.Errorf("%v passes as the final rows", rows)
		}
	}
}
