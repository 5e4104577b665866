package kafkasink

import (
	"cmp"
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// addRouterLetter adds a write that is a dead letter from the router. The write's key and value are those of the source record.
func (s *StreamWriter) addRouterLetter(w *sink.Write) {
	letter := w.RouterLetter()
	letter.Key, letter.Value = w.Key, w.Value
	s.addLetter(letter)
}

// addWithSourceRecords adds letters that lack their source records, after fetching the records from the source topics.
// Such letters are rare, so fetching is cheaper than having the router send every source record along with its outputs.
func (s *StreamWriter) addWithSourceRecords(ctx context.Context, letters []deadletter.Letter) error {
	if len(letters) == 0 {
		return nil
	}
	offsets := map[mark.Partition][]int64{}
	for _, letter := range letters {
		if !letter.Omitted {
			offsets[letter.Source] = append(offsets[letter.Source], letter.Offset)
		}
	}
	originals, err := kafkaconn.ReadAt(ctx, s.cfg, offsets)
	if err != nil {
		return fmt.Errorf("fetching the originals of dead letters: %w", err)
	}
	for _, letter := range letters {
		if original := originals[letter.Source][letter.Offset]; original != nil && !letter.Omitted {
			letter.Key, letter.Value = original.Key, original.Value
		} else {
			letter.Omitted = true
		}
		s.addLetter(letter)
	}
	return nil
}

// TakeLetterCount returns the number of dead letters written since the last call, and resets the count.
func (s *StreamWriter) TakeLetterCount() (n int) {
	n, s.letterCount = s.letterCount, 0
	return n
}

// addLetter counts a letter, and adds the letter as a record that fits the size limit of the dead letter topic.
func (s *StreamWriter) addLetter(letter deadletter.Letter) {
	s.letterCount++
	letter.TopicID, letter.Group = cmp.Or(letter.TopicID, deadletter.TopicID(s.topicIDs[letter.Source.Topic])), s.open.Group
	deadTopic := s.topics.get(s.cfg.DeadTopic())
	record := letter.RecordThatFits(func(r *kgo.Record) bool { return recordSize(r) <= deadTopic.maxBytes })
	s.accumulator.addRecord(deadTopic, &record)
}
