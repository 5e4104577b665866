package kafkasink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
)

// fillerTopic takes one empty record from each transaction that has no other.
const fillerTopic = "filler"

const (
	// Kafka's default for max.message.bytes.
	defaultMaxBytes = 1048588
	// The client's own bounds on a batch, the upper one within its limit on a request.
	smallestMaxBytes, largestMaxBytes = 512, 96 << 20
	// Upper bounds on what the encoding adds to a batch of one record, and to each header.
	batchOverhead, headerOverhead = 100, 10
)

// topic is what the sink must know to tell a record that the broker will never
// take, and which would otherwise fail one stream after another.
type topic struct {
	name      string
	maxBytes  int
	compacted bool
	// illegal, if set, says why no topic can have this name.
	illegal string
}

func recordSize(r *kgo.Record) int {
	size := batchOverhead + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += headerOverhead + len(h.Key) + len(h.Value)
	}
	return size
}

// refusal returns the reason and detail of a dead letter, or nothing for a record that the topic takes.
func (t *topic) refusal(r *kgo.Record) (reason, detail string) {
	switch size := recordSize(r); {
	case t.illegal != "":
		return "ILLEGAL_TOPIC", t.illegal
	case size > t.maxBytes:
		return "OUTPUT_TOO_LARGE", fmt.Sprintf("the output is too large: %d bytes, where max.message.bytes of topic %s allows %d", size, t.name, t.maxBytes)
	case t.compacted && r.Key == nil:
		return "NO_KEY", fmt.Sprintf("the output has no key, and topic %s is compacted", t.name)
	}
	return "", ""
}

// topics creates and describes output topics, each once for a stream. If a
// limit is lowered later, the broker's refusal ends the stream and the next one sees it.
type topics struct {
	cfg   *config.Config
	admin *kgo.Client
	// known maps names to *topic. The client reads it from its own goroutines.
	known sync.Map
	// count is how many of them exist.
	count int
	// found lists those that this stream did not create, until the sink has checked them.
	found []string
	// defaultPartitions is the broker's num.partitions, once a new topic has shown it.
	defaultPartitions int32
}

func newTopics(cfg *config.Config, admin *kgo.Client) *topics { return &topics{cfg: cfg, admin: admin} }

func (ts *topics) get(name string) *topic {
	value, _ := ts.known.Load(name)
	t, _ := value.(*topic)
	return t
}

func (ts *topics) maxBatchBytes(name string) int32 {
	if t := ts.get(name); t != nil {
		return int32(t.maxBytes)
	}
	return defaultMaxBytes // The client tries the function out with no name.
}

// prepareOwn prepares the topics of the dead letters and the filler.
func (ts *topics) prepareOwn(ctx context.Context) error {
	for _, name := range []string{ts.cfg.DeadTopic(), ts.cfg.OwnTopic(fillerTopic)} {
		if err := ts.prepare(ctx, &flowv1.KafkaDestination{Topic: name, Partitions: 1}); err != nil {
			return err
		}
		if t := ts.get(name); t.illegal != "" || t.compacted {
			return fmt.Errorf("cannot use topic %s: %s", name, cmp.Or(t.illegal, "its cleanup.policy must be delete"))
		}
	}
	return nil
}

// ownSettings keeps dead letters and their notes until someone removes them, and filler hardly at all.
func (ts *topics) ownSettings(name string) map[string]string {
	switch name {
	case ts.cfg.DeadTopic():
		return map[string]string{"cleanup.policy": "delete", "retention.ms": "-1"}
	case ts.cfg.OwnTopic(fillerTopic):
		return map[string]string{"cleanup.policy": "delete", "retention.ms": "3600000", "segment.ms": "3600000"}
	case ts.cfg.OwnTopic(deadletter.NotesTopic):
		return map[string]string{"cleanup.policy": "compact"}
	}
	return nil
}

// prepare makes get work for each destination's topic.
func (ts *topics) prepare(ctx context.Context, destinations ...*flowv1.KafkaDestination) error {
	missing, err := ts.findMissing(ctx, destinations)
	if err != nil {
		return err
	}
	return ts.createAll(ctx, missing)
}

// wantedTopics holds destinations by the names of their topics.
type wantedTopics map[string]*flowv1.KafkaDestination

// findMissing makes get work for the topics that exist, and returns the others.
func (ts *topics) findMissing(ctx context.Context, destinations []*flowv1.KafkaDestination) (wantedTopics, error) {
	wanted := wantedTopics{}
	for _, d := range destinations {
		switch {
		case ts.get(d.Topic) != nil:
		case config.LegalTopic(d.Topic):
			wanted[d.Topic] = d
		default:
			ts.known.Store(d.Topic, &topic{illegal: "Kafka allows no topic of this name"})
		}
	}
	if len(wanted) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, ts.cfg.Kafka.SessionTimeout.AsDuration())
	defer cancel()
	return wanted, kafkaconn.Retry(ctx, func() error { return ts.describe(ctx, wanted, nil) })
}

// describe takes the topics that exist out of wanted.
func (ts *topics) describe(ctx context.Context, wanted wantedTopics, created map[string]bool) error {
	described, err := kadm.NewClient(ts.admin).DescribeTopicConfigs(ctx, slices.Collect(maps.Keys(wanted))...)
	if err != nil {
		return fmt.Errorf("reading the settings of Kafka topics %.300s: %w", strings.Join(slices.Sorted(maps.Keys(wanted)), ", "), err)
	}
	for _, d := range described {
		if errors.Is(d.Err, kerr.UnknownTopicOrPartition) {
			continue
		} else if d.Err != nil {
			return fmt.Errorf("reading the settings of Kafka topic %s: %w", d.Name, d.Err)
		}
		t := &topic{name: d.Name, maxBytes: defaultMaxBytes}
		for _, setting := range d.Configs {
			switch setting.Key {
			case "max.message.bytes":
				if limit, err := strconv.Atoi(setting.MaybeValue()); err == nil {
					t.maxBytes = min(max(limit, smallestMaxBytes), largestMaxBytes)
				}
			case "cleanup.policy":
				t.compacted = strings.Contains(setting.MaybeValue(), "compact")
			}
		}
		ts.known.Store(d.Name, t)
		if ts.count++; !created[d.Name] {
			ts.found = append(ts.found, d.Name)
		}
		delete(wanted, d.Name)
	}
	return nil
}
