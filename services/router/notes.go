package router

import (
	"context"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
)

// storedNote is a replay's note with the parts of its key, which is TOPIC_ID/LETTER or TOPIC_ID/LETTER#ROWS.
type storedNote struct {
	deadletter.Note
	topicID string
	// rows is set for the note of a replay that delivered, or tried to deliver, only these rows.
	rows deadletter.List
}

// noteKey has the topic's id, or a recreated topic's letters would pass for replayed.
func (b *postbag) noteKey(id letterID) string {
	return fmt.Sprintf("%s/%s", deadletter.TopicID(b.topicID), id)
}

// rowsNoteKey is the key of the note for some of a letter's rows.
func (b *postbag) rowsNoteKey(id letterID, rows deadletter.List) string {
	return fmt.Sprintf("%s#%s", b.noteKey(id), rows)
}

// readNotes keeps the notes whose letters are still in the topic.
func (b *postbag) readNotes(ctx context.Context) error {
	_, spans, err := kafkaconn.Spans(ctx, b.admin, b.cfg.OwnTopic(deadletter.NotesTopic), b.admin.ListEndOffsets)
	if err != nil {
		return err
	}
	return kafkaconn.ReadEach(ctx, b.cfg, spans, func(r *kgo.Record) error {
		note, err := deadletter.ParseNote(r)
		key, rows, _ := strings.Cut(string(r.Key), "#")
		topicID, text, _ := strings.Cut(key, "/")
		if id, idErr := parseLetterID(text); idErr == nil && b.holds(id) && deadletter.MayBeSameTopic(topicID, deadletter.TopicID(b.topicID)) {
			b.notes[id] = append(b.notes[id], storedNote{note, topicID, deadletter.List(rows)})
		}
		return err
	})
}

func (b *postbag) holds(id letterID) bool {
	return int(id.partition) < len(b.spans) && id.offset >= b.spans[id.partition].From
}

// applyNotes tells a letter what its replays did.
func (b *postbag) applyNotes(l *letter) {
	topicID := deadletter.TopicID(b.topicID)
	for _, n := range b.notes[l.id] {
		switch certain := deadletter.KnownTopicID(topicID) && n.topicID == topicID; {
		case !certain && n.Time.Before(l.time): // The note is for an earlier topic of the same name.
		case n.rows == "" && !l.replayed():
			l.note = &n.Note
		case n.rows != "" && n.Reason == "":
			rows, _ := n.rows.Set()
			for _, row := range rows.Indexes() {
				l.delivered.Add(row)
			}
		}
	}
}
