package kafkasink

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// Write adds a batch's records and dead letters to the transaction. It takes over the batch's data.
func (s *Sink) Write(ctx context.Context, b *sink.Batch) error {
	outputs, err := s.outputsOf(ctx, b.Destinations)
	if err != nil {
		return err
	}
	now := time.Now()
	for w := range b.From(s.marks) {
		var record kgo.Record
		if out := outputs[w.Target]; out != nil {
			record = out.record(w)
			if reason, detail := out.topic.refusal(&record); reason != "" {
				b.Reject(w, reason, detail)
				continue
			}
		} else if w.Destination.GetDeadLetter() != nil {
			letter := w.RouterLetter()
			letter.Key, letter.Value = w.Key, w.Value
			record = s.letterRecord(letter)
		} else {
			continue
		}
		record.Timestamp = now
		if err := s.produce(ctx, &record); err != nil {
			return err
		}
	}
	rejected := slices.DeleteFunc(b.Letters(), func(l deadletter.Letter) bool { return l.Offset < s.marks[l.Source].Offset })
	if err := s.writeWithOriginals(ctx, append(rejected, b.Late...)); err != nil {
		return err
	}
	for _, l := range b.Late {
		// The letter may lie below the mark. Committing the mark again ends the transaction, and fences a stale ingest.
		if _, moves := s.moved[l.Source]; !moves {
			s.moved[l.Source] = s.marks[l.Source]
		}
	}
	b.Advance(s.marks, s.moved)
	return s.hold(ctx, b.Data)
}

// writeWithOriginals fetches the letters' records from the source. That is
// rare, and cheaper than sending every original along with its outputs.
func (s *Sink) writeWithOriginals(ctx context.Context, letters []deadletter.Letter) error {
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
func (s *Sink) TakeLetterCount() (n int) {
	n, s.letters = s.letters, 0
	return n
}

func (s *Sink) letterRecord(letter deadletter.Letter) kgo.Record {
	s.letters++
	letter.TopicID, letter.Group = cmp.Or(letter.TopicID, deadletter.TopicID(s.topicIDs[letter.Source.Topic])), s.open.Group
	dead := s.topics.get(s.cfg.DeadTopic())
	record := letter.RecordThatFits(func(r *kgo.Record) bool { return recordSize(r) <= dead.maxBytes })
	record.Topic = dead.name
	return record
}
