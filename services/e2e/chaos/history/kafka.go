package history

import "slices"

// Seek is a seek of Kafka's sink back to the change numbered To. Reading turned
// back at some change from Least to Most. A partition's seeks don't overlap.
type Seek struct{ To, Least, Most int }

// Sought allows the repeats that a seek asks for, and demands them.
func (h *History) Sought(partition int32, s Seek) {
	p := h.partition(partition)
	p.seeks = append(p.seeks, s)
}

// CheckKafka judges the values of all facts and dead letters, each in the order of its topic's partitions.
func (h *History) CheckKafka(facts, deadLetters []string) {
	var got []*Change
	for _, row := range facts {
		if c := h.known("Kafka", row); c != nil {
			got = append(got, c)
		}
	}
	late := map[*Change]bool{}
	for _, value := range deadLetters {
		c := h.byRow[value]
		if c != nil && c.Dropped && !late[c] {
			late[c] = true
			continue
		}
		bad := c != nil && c.Kind == Bad
		if h.Expect(BadRecordOrBadSink, bad, "a dead letter is not a bad record as sent: %.200q", value); bad {
			got = append(got, c)
		}
	}
	seen := counts(got)
	want := h.wanted(seen)
	due := counts(want)
	for _, c := range h.changes {
		if c.Kind == Fact || c.Kind == Bad {
			lost := NoLoss
			if c.Kind == Bad {
				lost = BadRecordOrBadSink
			}
			h.Expect(lost, seen[c] >= due[c], "%s is in Kafka %d times, not %d", c, seen[c], due[c])
		}
		if seen[c] > 0 {
			h.Expect(NoRepeat, seen[c] <= due[c], "%s is in Kafka %d times, not %d", c, seen[c], due[c])
		}
	}
	h.checkOrder(got, want, due)
}

func counts(changes []*Change) map[*Change]int {
	counted := map[*Change]int{}
	for _, c := range changes {
		counted[c]++
	}
	return counted
}

// wanted returns what Kafka should hold, in order within each source partition.
func (h *History) wanted(seen map[*Change]int) []*Change {
	outputs := map[int32][]*Change{}
	for _, c := range h.changes {
		if !c.Gone && (c.Kind == Fact || c.Kind == Bad) {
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
			turn := at(s.Least)
			for turn < at(s.Most) && seen[all[turn]] > 1 {
				turn++
			}
			want, next = append(want, all[next:turn]...), at(s.To)
		}
		want = append(want, all[next:]...)
	}
	return want
}

// checkOrder passes over losses and surplus repeats, which other checks report.
func (h *History) checkOrder(got, want []*Change, due map[*Change]int) {
	lanes := map[string][]*Change{}
	for _, c := range want {
		lanes[c.Key] = append(lanes[c.Key], c)
	}
	for _, c := range got {
		if due[c]--; due[c] < 0 {
			continue
		}
		i := slices.Index(lanes[c.Key], c)
		h.Expect(InOrder, i >= 0, "%s comes after a later change of its row", c)
		lanes[c.Key] = lanes[c.Key][i+1:]
	}
}
