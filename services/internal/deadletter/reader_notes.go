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

// NoteKey returns the key of the note for a whole letter. The key includes the id of the dead
// letter topic. Otherwise the letters of a recreated topic would match old notes, and would seem to
// be replayed.
func (reader *Reader) NoteKey(id ID) string {
	return fmt.Sprintf("%s/%s", TopicID(reader.topicID), id)
}

// RowsNoteKey is the key of the note for some of a letter's rows.
func (reader *Reader) RowsNoteKey(id ID, rows List) string {
	return fmt.Sprintf("%s#%s", reader.NoteKey(id), rows)
}

// readNotes reads the topic of notes, and keeps the notes whose letters are still in the dead
// letter topic.
func (reader *Reader) readNotes(ctx context.Context) error {
	_, spans, err := kafkaconn.RetainedSpans(ctx, reader.Admin, reader.cfg.OwnTopic(NotesTopic), reader.Admin.ListEndOffsets)
	if err != nil {
		return err
	}
	return kafkaconn.ReadSpansEach(ctx, reader.cfg, spans, func(r *kgo.Record) error {
		note, err := ParseNote(r)
		key, rows, _ := strings.Cut(string(r.Key), "#")
		topicID, text, _ := strings.Cut(key, "/")
		if id, idErr := ParseID(text); idErr == nil && reader.retains(id) && mark.MayBeSameTopic(topicID, TopicID(reader.topicID)) {
			reader.notes[id] = append(reader.notes[id], storedNote{note, topicID, List(rows)})
		}
		return err
	})
}

// retains says whether the dead letter topic still has the letter with this id.
func (reader *Reader) retains(id ID) bool {
	return int(id.Partition) < len(reader.Spans) && id.Offset >= reader.Spans[id.Partition].From
}

// applyNotes sets a letter's Note and Delivered from the notes of its replays. Once a note says
// that the whole letter was delivered, later notes do not replace that note.
func (reader *Reader) applyNotes(l *StoredLetter) {
	topicID := TopicID(reader.topicID)
	for _, n := range reader.notes[l.ID] {
		switch sameTopic := mark.KnownTopicID(topicID) && n.topicID == topicID; {
		case !sameTopic && n.Time.Before(l.Time):
			// The ids do not prove that the topic is the same, and the note is older than the letter.
			// So the note belongs to an earlier topic of the same name.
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
