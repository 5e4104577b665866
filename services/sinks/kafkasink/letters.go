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

// routerLetterRecord converts a dead letter of the router. Such a write carries the source record as its key and value.
func (s *StreamWriter) routerLetterRecord(w *sink.Write) kgo.Record {
	letter := w.RouterLetter()
	letter.Key, letter.Value = w.Key, w.Value
	return s.letterRecord(letter)
}

// produceWithOriginals produces letters that lack their source records, after fetching the records from the source topics.
// Such letters are rare, so fetching is cheaper than having the router send every source record along with its outputs.
func (s *StreamWriter) produceWithOriginals(ctx context.Context, letters []deadletter.Letter) error {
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

// TakeLetterCount returns how many dead letters were written since it was last called.
func (s *StreamWriter) TakeLetterCount() (n int) {
	n, s.letters = s.letters, 0
	return n
}

func (s *StreamWriter) letterRecord(letter deadletter.Letter) kgo.Record {
	s.letters++
	letter.TopicID, letter.Group = cmp.Or(letter.TopicID, deadletter.TopicID(s.topicIDs[letter.Source.Topic])), s.open.Group
	dead := s.topics.get(s.cfg.DeadTopic())
	record := letter.RecordThatFits(func(r *kgo.Record) bool { return recordSize(r) <= dead.maxBytes })
	record.Topic = dead.name
	return record
}
