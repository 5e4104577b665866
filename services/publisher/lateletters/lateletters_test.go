package lateletters

import (
	"testing"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// A stream can end after Kafka has committed a dead letter, and before the letter is removed from Redis's outbox.
func TestALetterFromTheOutboxIsWrittenOnce(t *testing.T) {
	source := mark.Partition{Topic: "ODS"}
	letter := deadletter.Letter{Source: source, TopicID: "0a", Offset: 5, Route: "rows"}
	for name, c := range map[string]struct {
		topicID    byte
		kafkaStart mark.Position
		committed  bool
	}{
		"committed":                          {0x0a, mark.Position{Timeline: 1, Offset: 6}, true},
		"not committed":                      {0x0a, mark.Position{Timeline: 1, Offset: 5}, false},
		"committed before a seek back":       {0x0a, mark.Position{Timeline: 2}, true},
		"not committed before a seek ahead":  {0x0a, mark.Position{Timeline: 2, Offset: 9}, false},
		"committed for the former topic":     {0x0b, mark.Position{Timeline: 2}, true},
		"not committed for the former topic": {0x0b, mark.Position{Timeline: 2}, false},
	} {
		open := &flowv1.Open{Partitions: []*flowv1.Partition{{Topic: source.Topic, TopicId: []byte{c.topicID}}}}
		f := NewFinder(open, map[string]mark.Positions{mark.Kafka: {source: c.kafkaStart}})
		f.openLetters = map[failureKey][][]string{}
		if c.committed {
			f.addOpenLetter(letter)
		}
		if c.topicID != 0x0a { // The new topic has a letter of its own at that offset.
			f.addOpenLetter(deadletter.Letter{Source: source, TopicID: "0b", Offset: 5, Route: "rows"})
		}
		certain, candidates := f.Find(&sink.Batch{Writes: &flowv1.Writes{}, Pending: []sink.PendingLetter{{Letter: letter, KafkaTimeline: 1}}})
		if written := len(certain) + len(f.ClaimMissing(candidates)); (written == 1) == c.committed {
			t.Errorf("%s: %d letters are written", name, written)
		}
	}
}
