package deadletter

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

// ReasonUnknownFormat is the reason that a Reader reports for a record that it cannot parse as a
// letter.
const ReasonUnknownFormat = "UNKNOWN_FORMAT"

// StoredLetter is a letter that was read from the topic, together with the results of its replays.
type StoredLetter struct {
	Letter
	ID   ID
	Time time.Time
	// Note is the result of the latest replay of the whole letter, or nil if there was no such
	// replay.
	Note *Note
	// Delivered are the rows that replays have delivered while the letter stayed open for its other rows.
	Delivered Set
}

// Replayed says whether a replay has delivered all of the letter.
func (l *StoredLetter) Replayed() bool { return l.Note != nil && l.Note.Reason == "" }

// Cause returns why the letter's latest replay failed, or else why the letter was made.
func (l *StoredLetter) Cause() (reason, detail string) {
	if l.Note == nil || l.Replayed() {
		return l.Reason, l.Detail
	}
	return l.Note.Reason, l.Note.Detail
}

// Matches says whether the letter has the given route, and the given reason as its Cause. An empty
// argument matches every letter.
func (l *StoredLetter) Matches(route, reason string) bool {
	latest, _ := l.Cause()
	return (route == "" || route == l.Route) && (reason == "" || reason == latest)
}

// Reader reads the pipeline's dead letters, as they were when the Reader was opened.
type Reader struct {
	cfg     *config.Config
	Client  *kgo.Client
	Admin   *kadm.Client
	topicID [16]byte
	// Spans has the offset range of each partition of the dead letter topic, indexed by partition
	// number.
	Spans []kafkaconn.Span
	notes map[ID][]storedNote
}

// WithReader opens a Reader, calls use with it, and closes it. Any error is returned as a gRPC
// status.
//
// Each Reader has a Kafka client of its own, because a long-lived client would cache which topics
// exist. The Reader reads up to the end offsets and not only to the last stable offsets, because a
// broker confirms a commit before it shows the committed records to readers.
func WithReader(ctx context.Context, cfg *config.Config, use func(*Reader) error) error {
	client, err := kafkaconn.Open(cfg)
	if err != nil {
		return rpc.Status(err)
	}
	defer client.Close()
	reader := &Reader{cfg: cfg, Client: client, Admin: kadm.NewClient(client), notes: map[ID][]storedNote{}}
	if reader.topicID, reader.Spans, err = kafkaconn.RetainedSpans(ctx, reader.Admin, cfg.DeadTopic(), reader.Admin.ListEndOffsets); err == nil {
		err = reader.readNotes(ctx)
	}
	if err == nil {
		err = use(reader)
	}
	return rpc.Status(err)
}

// Read calls visit for each letter in the span, except the letters of other groups. A letter's key
// and value point into the buffer of a whole fetch response, so copy them if the letter is kept.
func (reader *Reader) Read(ctx context.Context, span kafkaconn.Span, visit func(*StoredLetter) error) error {
	return kafkaconn.ReadSpansEach(ctx, reader.cfg, []kafkaconn.Span{span}, func(r *kgo.Record) error {
		letter, err := Parse(r)
		if err != nil {
			letter = Letter{Reason: ReasonUnknownFormat, Detail: rpc.Message(err), Key: r.Key, Value: r.Value}
		}
		if letter.Group != "" && letter.Group != reader.cfg.Kafka.Group {
			return nil
		}
		l := &StoredLetter{Letter: letter, ID: ID{r.Partition, r.Offset}, Time: r.Timestamp}
		reader.applyNotes(l)
		return visit(l)
	})
}
