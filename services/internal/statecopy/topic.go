package statecopy

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// stateRecord is the JSON value of a record in the state topic.
type stateRecord struct {
	Version int    `json:"v"`
	Group   string `json:"group"`
	// Offset is the offset at which the writer expected the record: the end of the topic as the
	// writer had read it. A record at any other offset lost a race with another writer, and is
	// ignored. This makes each append a compare-and-swap.
	Offset     int64      `json:"offset"`
	Deployment deployment `json:"deployment"`
	Changes    []change   `json:"changes,omitempty"`
}

// maxChangeBytes is the size of changes at which a new record is started. It keeps a record within
// Kafka's default size limit.
const maxChangeBytes = 256 << 10

// stateTopic reads and writes the state topic, and holds the result of the records read so far.
// Only partition 0 is used.
type stateTopic struct {
	cfg    *config.Config
	client *kgo.Client

	exists bool
	id     [16]byte
	// The records [first, next) have been read.
	first, next int64
	// owner is nil until a deployment has taken the group.
	owner *deployment
	// values has the latest change to each member, by key and then by member.
	values map[string]map[string]copiedValue
}

var notInTopicName = regexp.MustCompile(`[^A-Za-z0-9._-]`)

// name returns the topic's name. The name depends on the group and not on the pipeline, as the
// marks do. So a pipeline with another name in the same group finds the group's owner. Two groups
// may map to the same topic name, so each record says which group it is for.
func (t *stateTopic) name() string {
	return fmt.Sprintf("%s%.200s.state", config.OwnTopicPrefix, notInTopicName.ReplaceAllString(t.cfg.Kafka.Group, "-"))
}

// catchUp reads the topic to its end.
func (t *stateTopic) catchUp(ctx context.Context) error {
	admin := kadm.NewClient(t.client)
	var id [16]byte
	var spans []kafkaconn.Span
	err := kafkaconn.Retry(ctx, func() (err error) {
		if id, spans, err = kafkaconn.RetainedSpans(ctx, admin, t.name(), admin.ListEndOffsets); len(spans) == 0 {
			t.client.PurgeTopicsFromClient(t.name()) // Otherwise the client would cache for a while that the topic is missing.
		}
		return err
	})
	if err != nil {
		return err
	}
	var span kafkaconn.Span
	if t.exists = len(spans) > 0; t.exists {
		span = spans[0]
	}
	// If the topic was created again or has lost records, the remaining records are read from the
	// start. Sync then copies the missing values from Redis again.
	if t.values == nil || id != t.id || span.From != t.first || span.Until < t.next {
		t.id, t.first, t.next, t.owner, t.values = id, span.From, span.From, nil, map[string]map[string]copiedValue{}
	}
	span.From = t.next
	if err := kafkaconn.ReadSpansEach(ctx, t.cfg, []kafkaconn.Span{span}, t.applyRecord); err != nil {
		return err
	}
	t.next = span.Until
	return nil
}

// applyRecord updates owner and values from one record. It skips a record of another group, and a
// record that lost a race.
func (t *stateTopic) applyRecord(stored *kgo.Record) error {
	var r stateRecord
	if json.Unmarshal(stored.Value, &r) != nil || r.Version != mark.FormatVersion {
		return mark.UnknownFormat(fmt.Sprintf("the record at offset %d of Kafka topic %s", stored.Offset, t.name()))
	}
	if t.next = stored.Offset + 1; r.Group != t.cfg.Kafka.Group || r.Offset != stored.Offset {
		return nil
	}
	t.owner = &r.Deployment
	for _, c := range r.Changes {
		if t.values[c.Key] == nil {
			t.values[c.Key] = map[string]copiedValue{}
		}
		t.values[c.Key][c.Member] = copiedValue{c.Value, stored.Offset, r.Deployment.ID}
	}
	return nil
}

// append writes the owner and the changes to the topic. It returns errRetry if another writer has
// appended since catchUp, or if the topic had to be created first.
func (t *stateTopic) append(ctx context.Context, owner deployment, changes []change) error {
	if !t.exists {
		return t.create(ctx)
	}
	// Each append opens a new client. Appends are rare, and a long-lived client would refuse a
	// topic that was created again.
	client, err := kafkaconn.Open(t.cfg, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
		kgo.DisableIdempotentWrite(), kgo.UnknownTopicRetries(-1))
	if err != nil {
		return err
	}
	defer client.Close()
	for more := true; more; more = len(changes) > 0 {
		r := stateRecord{Version: mark.FormatVersion, Group: t.cfg.Kafka.Group, Offset: t.next, Deployment: owner}
		for size := 0; len(changes) > 0 && size < maxChangeBytes; changes = changes[1:] {
			text, _ := json.Marshal(changes[0]) // Strings always encode.
			r.Changes, size = append(r.Changes, changes[0]), size+len(text)
		}
		value, _ := json.Marshal(r) // Numbers and strings always encode.
		// No two records share a key, so compaction removes none.
		stored, err := client.ProduceSync(ctx, &kgo.Record{Topic: t.name(), Key: []byte(rand.Text()), Value: value}).First()
		if err != nil {
			return fmt.Errorf("writing to Kafka topic %s: %w", t.name(), err)
		} else if stored.Offset != r.Offset {
			return errRetry
		}
		if err := t.applyRecord(stored); err != nil {
			return err
		}
	}
	return nil
}

// create creates the topic. On success it returns errRetry, so that the caller reads the new topic
// first. The topic is compacted only so that its records never expire.
func (t *stateTopic) create(ctx context.Context) error {
	const brokerDefault = -1
	settings := map[string]*string{"cleanup.policy": new("compact")}
	response, err := kadm.NewClient(t.client).CreateTopic(ctx, 1, cmp.Or(int16(t.cfg.Kafka.Replicas), brokerDefault), settings, t.name())
	if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return fmt.Errorf("creating Kafka topic %s: %w %s", t.name(), err, response.ErrMessage)
	}
	return fmt.Errorf("waiting for the new Kafka topic %s: %w", t.name(), errRetry)
}
