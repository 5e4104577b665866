package history

import "slices"

// Seek is a seek of the Kafka sink back to the change numbered To. The exact moment of the seek is unknown:
// the next change to be read had a number from Earliest to Latest. A partition's seeks don't overlap.
type Seek struct{ To, Earliest, Latest int }

// RecordSeek records a seek. CheckKafka then requires exactly the repeats that the seek causes.
func (h *History) RecordSeek(partition int32, s Seek) {
	p := h.partition(partition)
	p.seeks = append(p.seeks, s)
}

// CheckKafka checks the values of all facts and dead letters. Each list must keep the order
// of the records within each partition of its topic.
func (h *History) CheckKafka(facts, deadLetters []string) {
	var got []*Change
	for _, row := range facts {
		if c := h.changeForRow("Kafka", row); c != nil {
			got = append(got, c)
		}
	}
	late := map[*Change]bool{}
	for _, value := range deadLetters {
		c := h.byRow[value]
		if c != nil && c.SkippedByOtherJob && !late[c] {
			late[c] = true
			continue
		}
		bad := c != nil && c.Kind == Bad
		if h.Expect(BadRecordOrBadSink, bad, "a dead letter is not a bad record as sent: %.200q", value); bad {
			got = append(got, c)
		}
	}
	seen := occurrences(got)
	want := h.expectedOutputs(seen)
	wantCount := occurrences(want)
	for _, c := range h.changes {
		if c.Kind == Fact || c.Kind == Bad {
			lost := NoLoss
			if c.Kind == Bad {
				lost = BadRecordOrBadSink
			}
			h.Expect(lost, seen[c] >= wantCount[c], "%s is in Kafka %d times, not %d", c, seen[c], wantCount[c])
		}
		if seen[c] > 0 {
			h.Expect(NoRepeat, seen[c] <= wantCount[c], "%s is in Kafka %d times, not %d", c, seen[c], wantCount[c])
		}
	}
	h.checkOrder(got, want, wantCount)
}

func occurrences(changes []*Change) map[*Change]int {
	counted := map[*Change]int{}
	for _, c := range changes {
		counted[c]++
	}
	return counted
}

// expectedOutputs returns what Kafka should hold, in order within each source partition. It
// works out the moment of each seek from seen, which counts how often each change is in Kafka.
func (h *History) expectedOutputs(seen map[*Change]int) []*Change {
	outputs := map[int32][]*Change{}
	for _, c := range h.changes {
		if !c.Unreadable && (c.Kind == Fact || c.Kind == Bad) {
			outputs[c.Partition] = append(outputs[c.Partition], c)
		}
	}
	var want []*Change
	for number, all := range outputs {
		at := func(n int) int {
			i, _ := slices.BinarySearchFunc(all, n, func(c *Change, n int) int { return c.N - n })
			return i
		}
		next := 0
		for _, s := range h.partition(number).seeks {
			rewoundAt := at(s.Earliest)
			for rewoundAt < at(s.Latest) && seen[all[rewoundAt]] > 1 {
				rewoundAt++
			}
			want, next = append(want, all[next:rewoundAt]...), at(s.To)
		}
		want = append(want, all[next:]...)
	}
	return want
}

// checkOrder checks the order of each key's changes. It ignores lost changes and extra
// repeats, which other checks report.
func (h *History) checkOrder(got, want []*Change, wantCount map[*Change]int) {
	wantByKey := map[string][]*Change{}
	for _, c := range want {
		wantByKey[c.Key] = append(wantByKey[c.Key], c)
	}
	for _, c := range got {
		if wantCount[c]--; wantCount[c] < 0 {
			continue
		}
		i := slices.Index(wantByKey[c.Key], c)
		h.Expect(InOrder, i >= 0, "%s comes after a later change of its row", c)
		wantByKey[c.Key] = wantByKey[c.Key][i+1:]
	}
}
