package workload

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
)

// TopicDigests has a digest of each topic's records. A digest does not depend on the order of the records.
type TopicDigests map[string]Digest

// Digest is the number of records and the sum of their checksums.
type Digest struct {
	Count int
	Sum   uint64
}

// Add counts a record.
func (t TopicDigests) Add(f Fact) {
	d := t[f.Topic]
	t[f.Topic] = Digest{d.Count + 1, d.Sum + f.Sum}
}

// Times returns the digests of the same records, each written n times.
func (t TopicDigests) Times(n int) TopicDigests {
	many := TopicDigests{}
	for topic, d := range t {
		many[topic] = Digest{d.Count * n, d.Sum * uint64(n)}
	}
	return many
}

// Check says how got differs from t, if it does.
func (t TopicDigests) Check(got TopicDigests) error {
	both := maps.Clone(t)
	maps.Copy(both, got)
	for _, topic := range slices.Sorted(maps.Keys(both)) {
		switch want, got := t[topic], got[topic]; {
		case got.Count != want.Count:
			return fmt.Errorf("%s has %d new records, not %d", topic, got.Count, want.Count)
		case got.Sum != want.Sum:
			return fmt.Errorf("%s has the right number of records, but not the right keys and values", topic)
		}
	}
	return nil
}

// Rows holds the dimension rows in Redis, by key.
type Rows map[string][]byte

// Check says how got differs from r, if it does.
func (r Rows) Check(got Rows) error {
	for key, row := range r {
		if !bytes.Equal(got[key], row) {
			return fmt.Errorf("%s is missing or does not hold its latest row", key)
		}
	}
	if len(got) != len(r) {
		return fmt.Errorf("there are %d dimension rows, not %d", len(got), len(r))
	}
	return nil
}

// ExpectedSplit returns what a correct job writes for the messages: the facts in Kafka, and
// the rows in a Redis that was empty.
func ExpectedSplit(messages []Message) (TopicDigests, Rows) {
	digests, rows := TopicDigests{}, Rows{}
	for _, m := range messages {
		for _, f := range m.Facts {
			digests.Add(f)
		}
		if m.Row != nil {
			rows[m.RedisKey] = m.Row
		} else {
			delete(rows, m.RedisKey)
		}
	}
	return digests, rows
}

// ExpectedCopy returns what a topic holds after the messages were copied to it.
func ExpectedCopy(messages []Message, topic string) TopicDigests {
	digests := TopicDigests{}
	for _, m := range messages {
		digests.Add(Fact{topic, Checksum(m.Key, m.Value)})
	}
	return digests
}
