package router

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

const reasonUnknownFormat = "UNKNOWN_FORMAT"

// letterID is a place in the dead-letter topic.
type letterID struct {
	partition int32
	offset    int64
}

func (id letterID) String() string {
	return strings.TrimPrefix(fmt.Sprintf("%d/%d", id.partition, id.offset), "0/")
}

func (id letterID) compare(other letterID) int {
	return cmp.Or(cmp.Compare(id.partition, other.partition), cmp.Compare(id.offset, other.offset))
}

func parseLetterID(text string) (letterID, error) {
	first, second, both := strings.Cut(text, "/")
	if !both {
		first, second = "0", first
	}
	partition, partitionErr := strconv.ParseUint(first, 10, 31)
	offset, offsetErr := strconv.ParseUint(second, 10, 62)
	if partitionErr != nil || offsetErr != nil {
		return letterID{}, rpc.Invalidf("%.50q is not the id of a dead letter, such as 17", text)
	}
	return letterID{int32(partition), int64(offset)}, nil
}

// letter is a dead letter with its latest replay's note, if it had one.
type letter struct {
	deadletter.Letter
	id   letterID
	time time.Time
	note *deadletter.Note
	// delivered are the rows that replays have delivered while the letter stayed open for its other rows.
	delivered deadletter.Set
}

func (l *letter) replayed() bool { return l.note != nil && l.note.Reason == "" }

func (l *letter) cause() (reason, detail string) {
	if l.note == nil || l.replayed() {
		return l.Reason, l.Detail
	}
	return l.note.Reason, l.note.Detail
}

func (l *letter) matches(route, reason string) bool {
	latest, _ := l.cause()
	return (route == "" || route == l.Route) && (reason == "" || reason == latest)
}

// postbag is the pipeline's dead letters as they were when it was opened.
type postbag struct {
	cfg     *config.Config
	client  *kgo.Client
	admin   *kadm.Client
	topicID [16]byte
	spans   []kafkaconn.Span
	notes   map[letterID][]storedNote
}

// withPostbag uses a client of its own, as one that lasted would remember which topics exist.
// It reads to the very ends, because a broker confirms a commit before it shows its records.
func withPostbag(ctx context.Context, cfg *config.Config, use func(*postbag) error) error {
	client, err := kafkaconn.Open(cfg)
	if err != nil {
		return rpc.Status(err)
	}
	defer client.Close()
	b := &postbag{cfg: cfg, client: client, admin: kadm.NewClient(client), notes: map[letterID][]storedNote{}}
	if b.topicID, b.spans, err = kafkaconn.Spans(ctx, b.admin, cfg.DeadTopic(), b.admin.ListEndOffsets); err == nil {
		err = b.readNotes(ctx)
	}
	if err == nil {
		err = use(b)
	}
	return rpc.Status(err)
}

// read calls take with the span's letters, but for those of other groups. Their bytes point into a whole fetch.
func (b *postbag) read(ctx context.Context, span kafkaconn.Span, take func(*letter) error) error {
	return kafkaconn.ReadEach(ctx, b.cfg, []kafkaconn.Span{span}, func(r *kgo.Record) error {
		stored, err := deadletter.Parse(r)
		if err != nil {
			stored = deadletter.Letter{Reason: reasonUnknownFormat, Detail: rpc.Message(err), Key: r.Key, Value: r.Value}
		}
		if stored.Group != "" && stored.Group != b.cfg.Kafka.Group {
			return nil
		}
		l := &letter{Letter: stored, id: letterID{r.Partition, r.Offset}, time: r.Timestamp}
		b.applyNotes(l)
		return take(l)
	})
}
