package deadletter

import (
	"context"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// storedNote is a replay's note with the parts of its key, which is TOPIC_ID/LETTER or TOPIC_ID/LETTER#ROWS.
type storedNote struct {
	Note
	topicID string
	// rows is set for the note of a replay that delivered, or tried to deliver, only these rows.
	rows List
}

// NoteKey has the topic's id, or a recreated topic's letters would pass for replayed.
func (reader *Reader) NoteKey(id ID) string {
	return fmt.Sprintf("%s/%s", TopicID(reader.topicID), id)
}

// RowsNoteKey is the key of the note for some of a letter's rows.
func (reader *Reader) RowsNoteKey(id ID, rows List) string {
	return fmt.Sprintf("%s#%s", reader.NoteKey(id), rows)
}

// readNotes keeps the notes whose letters are still in the topic.
func (reader *Reader) readNotes(ctx context.Context) error {
	_, spans, err := kafkaconn.Spans(ctx, reader.Admin, reader.cfg.OwnTopic(NotesTopic), reader.Admin.ListEndOffsets)
	if err != nil {
		return err
	}
	return kafkaconn.ReadEach(ctx, reader.cfg, spans, func(r *kgo.Record) error {
		note, err := ParseNote(r)
		key, rows, _ := strings.Cut(string(r.Key), "#")
		topicID, text, _ := strings.Cut(key, "/")
		if id, idErr := ParseID(text); idErr == nil && reader.holds(id) && mark.MayBeSameTopic(topicID, TopicID(reader.topicID)) {
			reader.notes[id] = append(reader.notes[id], storedNote{note, topicID, List(rows)})
		}
		return err
	})
}

func (reader *Reader) holds(id ID) bool {
	return int(id.Partition) < len(reader.Spans) && id.Offset >= reader.Spans[id.Partition].From
}

// applyNotes tells a letter what its replays did.
func (reader *Reader) applyNotes(l *Stored) {
	topicID := TopicID(reader.topicID)
	for _, n := range reader.notes[l.ID] {
		switch certain := mark.KnownTopicID(topicID) && n.topicID == topicID; {
		case !certain && n.Time.Before(l.Time): // The note is for an earlier topic of the same name.
		case n.rows == "" && !l.Replayed():
			l.Note = &n.Note
		case n.rows != "" && n.Reason == "":
			rows, _ := n.rows.Set()
			for _, row := range rows.Indexes() {
				l.Delivered.Add(row)
			}
		}
	}
}
