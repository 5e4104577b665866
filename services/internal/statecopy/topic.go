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

// record is the value of a record in the topic.
type record struct {
	Version int    `json:"v"`
	Group   string `json:"group"`
	// Offset is where the topic ended for the writer. A record that lies at any other
	// offset lost a race and doesn't count, which makes each append a compare-and-swap.
	Offset     int64      `json:"offset"`
	Deployment deployment `json:"deployment"`
	Changes    []change   `json:"changes,omitempty"`
}

// maxChangeBytes keeps a record within Kafka's default limit.
const maxChangeBytes = 256 << 10

// topic is the copy in Kafka, and what has been read of it. Only partition 0 is used.
type topic struct {
	cfg   *config.Config
	admin *kgo.Client

	exists bool
	id     [16]byte
	// The records [first, next) have been read.
	first, next int64
	// owner is nil until a deployment has taken the group.
	owner *deployment
	// entries is by key and member.
	entries map[string]map[string]entry
}

var notInTopicName = regexp.MustCompile(`[^A-Za-z0-9._-]`)

// name goes by the group, as the marks do, so that a pipeline of another name in the same group finds the owner.
// Two groups may get the same topic, and each record says which group it is for.
func (t *topic) name() string {
	return fmt.Sprintf("%s%.200s.state", config.OwnTopicPrefix, notInTopicName.ReplaceAllString(t.cfg.Kafka.Group, "-"))
}

// catchUp reads the topic to its end.
func (t *topic) catchUp(ctx context.Context) error {
	admin := kadm.NewClient(t.admin)
	var id [16]byte
	var spans []kafkaconn.Span
	err := kafkaconn.Retry(ctx, func() (err error) {
		if id, spans, err = kafkaconn.Spans(ctx, admin, t.name(), admin.ListEndOffsets); len(spans) == 0 {
			t.admin.PurgeTopicsFromClient(t.name()) // The client would remember for a while that the topic is missing.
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
	// If Kafka has lost records, what is left is read afresh, and the rest is then copied from Redis again.
	if t.entries == nil || id != t.id || span.From != t.first || span.Until < t.next {
		t.id, t.first, t.next, t.owner, t.entries = id, span.From, span.From, nil, map[string]map[string]entry{}
	}
	span.From = t.next
	if err := kafkaconn.ReadEach(ctx, t.cfg, []kafkaconn.Span{span}, t.take); err != nil {
		return err
	}
	t.next = span.Until
	return nil
}

func (t *topic) take(stored *kgo.Record) error {
	var r record
	if json.Unmarshal(stored.Value, &r) != nil || r.Version != mark.FormatVersion {
		return mark.UnknownFormat(fmt.Sprintf("the record at offset %d of Kafka topic %s", stored.Offset, t.name()))
	}
	if t.next = stored.Offset + 1; r.Group != t.cfg.Kafka.Group || r.Offset != stored.Offset {
		return nil
	}
	t.owner = &r.Deployment
	for _, c := range r.Changes {
		if t.entries[c.Key] == nil {
			t.entries[c.Key] = map[string]entry{}
		}
		t.entries[c.Key][c.Member] = entry{c.Value, stored.Offset, r.Deployment.ID}
	}
	return nil
}

// append writes the owner and the changes. It returns errAgain if someone else has written since catchUp.
func (t *topic) append(ctx context.Context, owner deployment, changes []change) error {
	if !t.exists {
		return t.create(ctx)
	}
	// Appends are rare, and a client that lasted would refuse a topic that was created again.
	client, err := kafkaconn.Open(t.cfg, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
		kgo.DisableIdempotentWrite(), kgo.UnknownTopicRetries(-1))
	if err != nil {
		return err
	}
	defer client.Close()
	for more := true; more; more = len(changes) > 0 {
		r := record{Version: mark.FormatVersion, Group: t.cfg.Kafka.Group, Offset: t.next, Deployment: owner}
		for size := 0; len(changes) > 0 && size < maxChangeBytes; changes = changes[1:] {
			text, _ := json.Marshal(changes[0]) // It has only strings.
			r.Changes, size = append(r.Changes, changes[0]), size+len(text)
		}
		value, _ := json.Marshal(r) // It has only numbers and strings.
		// No two records share a key, so compaction removes none.
		stored, err := client.ProduceSync(ctx, &kgo.Record{Topic: t.name(), Key: []byte(rand.Text()), Value: value}).First()
		if err != nil {
			return fmt.Errorf("writing to Kafka topic %s: %w", t.name(), err)
		} else if stored.Offset != r.Offset {
			return errAgain
		}
		if err := t.take(stored); err != nil {
			return err
		}
	}
	return nil
}

// create returns errAgain once the topic exists. The topic is compacted only so that nothing in it expires.
func (t *topic) create(ctx context.Context) error {
	const brokerDefault = -1
	settings := map[string]*string{"cleanup.policy": new("compact")}
	answer, err := kadm.NewClient(t.admin).CreateTopic(ctx, 1, cmp.Or(int16(t.cfg.Kafka.Replicas), brokerDefault), settings, t.name())
	if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return fmt.Errorf("creating Kafka topic %s: %w %s", t.name(), err, answer.ErrMessage)
	}
	return fmt.Errorf("waiting for the new Kafka topic %s: %w", t.name(), errAgain)
}
