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

// routerLetterRecord converts a write that is a dead letter from the router. The write's key and value are those of the source record.
func (s *StreamWriter) routerLetterRecord(w *sink.Write) kgo.Record {
	letter := w.RouterLetter()
	letter.Key, letter.Value = w.Key, w.Value
	return s.letterRecord(letter)
}

// produceWithSourceRecords produces letters that lack their source records, after fetching the records from the source topics.
// Such letters are rare, so fetching is cheaper than having the router send every source record along with its outputs.
func (s *StreamWriter) produceWithSourceRecords(ctx context.Context, letters []deadletter.Letter) error {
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
		if err := s.produce(ctx, new(s.letterRecord(letter))); err != nil {
			return err
		}
	}
	return nil
}

// TakeLetterCount returns the number of dead letters written since the last call, and resets the count.
func (s *StreamWriter) TakeLetterCount() (n int) {
	n, s.letterCount = s.letterCount, 0
	return n
}

// letterRecord counts a letter, and converts the letter to a record that fits the size limit of the dead letter topic.
func (s *StreamWriter) letterRecord(letter deadletter.Letter) kgo.Record {
	s.letterCount++
	letter.TopicID, letter.Group = cmp.Or(letter.TopicID, deadletter.TopicID(s.topicIDs[letter.Source.Topic])), s.open.Group
	deadTopic := s.topics.get(s.cfg.DeadTopic())
	record := letter.RecordThatFits(func(r *kgo.Record) bool { return recordSize(r) <= deadTopic.maxBytes })
	record.Topic = deadTopic.name
	return record
}
