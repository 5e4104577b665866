package deadletter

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
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

// ReasonUnknownFormat is the reason that a Reader gives a record which is no letter of a known format.
const ReasonUnknownFormat = "UNKNOWN_FORMAT"

// ID is a place in the dead-letter topic.
type ID struct {
	Partition int32
	Offset    int64
}

func (id ID) String() string {
	return strings.TrimPrefix(fmt.Sprintf("%d/%d", id.Partition, id.Offset), "0/")
}

// Compare orders ids by partition, then offset.
func (id ID) Compare(other ID) int {
	return cmp.Or(cmp.Compare(id.Partition, other.Partition), cmp.Compare(id.Offset, other.Offset))
}

// ParseID reads what String wrote.
func ParseID(text string) (ID, error) {
	first, second, both := strings.Cut(text, "/")
	if !both {
		first, second = "0", first
	}
	partition, partitionErr := strconv.ParseUint(first, 10, 31)
	offset, offsetErr := strconv.ParseUint(second, 10, 62)
	if partitionErr != nil || offsetErr != nil {
		return ID{}, rpc.Invalidf("%.50q is not the id of a dead letter, such as 17", text)
	}
	return ID{int32(partition), int64(offset)}, nil
}

// Stored is a letter in the topic, with its latest replay's note, if it had one.
type Stored struct {
	Letter
	ID   ID
	Time time.Time
	Note *Note
	// Delivered are the rows that replays have delivered while the letter stayed open for its other rows.
	Delivered Set
}

// Replayed says whether a replay has delivered all of the letter.
func (l *Stored) Replayed() bool { return l.Note != nil && l.Note.Reason == "" }

// Cause returns why the letter's latest replay failed, or else why the letter was made.
func (l *Stored) Cause() (reason, detail string) {
	if l.Note == nil || l.Replayed() {
		return l.Reason, l.Detail
	}
	return l.Note.Reason, l.Note.Detail
}

// Matches tests the letter's route and latest reason. An empty one matches any.
func (l *Stored) Matches(route, reason string) bool {
	latest, _ := l.Cause()
	return (route == "" || route == l.Route) && (reason == "" || reason == latest)
}

// Reader reads the pipeline's dead letters, as they were when the Reader was opened.
type Reader struct {
	cfg     *config.Config
	Client  *kgo.Client
	Admin   *kadm.Client
	topicID [16]byte
	// Spans has what each partition of the topic holds.
	Spans []kafkaconn.Span
	notes map[ID][]storedNote
}

// WithReader uses a client of its own, as one that lasted would remember which topics exist.
// It reads to the very ends, because a broker confirms a commit before it shows its records.
func WithReader(ctx context.Context, cfg *config.Config, use func(*Reader) error) error {
	client, err := kafkaconn.Open(cfg)
	if err != nil {
		return rpc.Status(err)
	}
	defer client.Close()
	reader := &Reader{cfg: cfg, Client: client, Admin: kadm.NewClient(client), notes: map[ID][]storedNote{}}
	if reader.topicID, reader.Spans, err = kafkaconn.Spans(ctx, reader.Admin, cfg.DeadTopic(), reader.Admin.ListEndOffsets); err == nil {
		err = reader.readNotes(ctx)
	}
	if err == nil {
		err = use(reader)
	}
	return rpc.Status(err)
}

// Read calls take with the span's letters, but for those of other groups. Their bytes point into a whole fetch.
func (reader *Reader) Read(ctx context.Context, span kafkaconn.Span, take func(*Stored) error) error {
	return kafkaconn.ReadEach(ctx, reader.cfg, []kafkaconn.Span{span}, func(r *kgo.Record) error {
		stored, err := Parse(r)
		if err != nil {
			stored = Letter{Reason: ReasonUnknownFormat, Detail: rpc.Message(err), Key: r.Key, Value: r.Value}
		}
		if stored.Group != "" && stored.Group != reader.cfg.Kafka.Group {
			return nil
		}
		l := &Stored{Letter: stored, ID: ID{r.Partition, r.Offset}, Time: r.Timestamp}
		reader.applyNotes(l)
		return take(l)
	})
}
