package deadletter

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// NotesTopic is the last part of the name of the compacted topic that holds a pipeline's notes.
// Config.OwnTopic makes the full name from it.
const NotesTopic = "replays"

// Note is the outcome of a letter's latest replay. It is written in the same transaction as the replay's outputs.
type Note struct {
	Version int `json:"v"`
	// Reason is empty if the letter was delivered.
	Reason string `json:"reason,omitempty"`
	Detail string `json:"detail,omitempty"`
	// Time is the timestamp of the note's Kafka record.
	Time time.Time `json:"-"`
}

// Record returns the note as a Kafka record. The caller sets the topic.
func (n Note) Record(key string) kgo.Record {
	n.Version, n.Detail = mark.FormatVersion, fmt.Sprintf("%.*s", maxDetailChars, n.Detail)
	value, _ := json.Marshal(n) // Numbers and strings always encode.
	return kgo.Record{Key: []byte(key), Value: value}
}

// ParseNote reads a record of the notes' topic.
func ParseNote(r *kgo.Record) (Note, error) {
	n := Note{Time: r.Timestamp}
	if json.Unmarshal(r.Value, &n) != nil || n.Version != mark.FormatVersion {
		return n, mark.UnknownFormat(fmt.Sprintf("the note at %s/%d, offset %d,", r.Topic, r.Partition, r.Offset))
	}
	return n, nil
}
