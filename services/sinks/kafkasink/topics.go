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
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
)

const (
	// defaultMaxBytes is Kafka's default for max.message.bytes.
	defaultMaxBytes = 1048588
	// A topic's limit counts only within these bounds. The largest size fits in a broker's default limit for a request.
	smallestMaxBytes, largestMaxBytes = 512, 96 << 20
	// The encoding adds at most this many bytes to a record batch with one record, and to each header.
	recordBatchOverhead, headerOverhead = 100, 10
)

// topicInfo holds what is needed to recognize a record that the broker will never accept.
// Such a record must become a dead letter. If the record were produced, it would fail every new stream.
type topicInfo struct {
	name      string
	maxBytes  int
	compacted bool
	// recompressed says that the broker stores the topic's records with another codec than the producer's.
	recompressed bool
	// nameProblem, if set, says why Kafka does not allow a topic with this name. The other fields are then empty.
	nameProblem string
	// metadata is set before the topic enters the cache. The producer replaces it while the accumulator reads it.
	metadata atomic.Pointer[topicMetadata]
	// buffers belongs to the accumulator. It is indexed by partition.
	buffers []*partitionBuffer
}

// recordSize returns an upper bound for the size of an uncompressed record batch that holds only this record.
func recordSize(r *kgo.Record) int {
	size := recordBatchOverhead + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += headerSize(h.Key, h.Value)
	}
	return size
}

func headerSize(name string, value []byte) int { return headerOverhead + len(name) + len(value) }

// rejectionReason returns the reason and detail for a dead letter if the topic would refuse a record with this key and recordSize. Otherwise it returns empty strings.
func (t *topicInfo) rejectionReason(key []byte, size int) (reason, detail string) {
	switch {
	case t.nameProblem != "":
		return "ILLEGAL_TOPIC", t.nameProblem
	case size > t.maxBytes:
		return "OUTPUT_TOO_LARGE", fmt.Sprintf("the output is too large: %d bytes, where max.message.bytes of topic %s allows %d", size, t.name, t.maxBytes)
	case t.compacted && key == nil:
		return "NO_KEY", fmt.Sprintf("the output has no key, and topic %s is compacted", t.name)
	}
	return "", ""
}

// topicCache creates a producer's missing output topics, and reads each topic's settings once. If someone lowers
// a topic's size limit later, the broker's refusal of a record ends the stream, and the next stream reads the new limit.
type topicCache struct {
	cfg   *config.Config
	admin *kgo.Client
	known map[string]*topicInfo
	// unchecked lists the known topics that this cache did not create, and that checkNewlyUsedTopics has not handled yet.
	unchecked []string
	// defaultPartitions is the broker's num.partitions. It is 0 until a CreateTopics response has shown the value.
	defaultPartitions int32
}

func newTopicCache(cfg *config.Config, admin *kgo.Client) *topicCache {
	return &topicCache{cfg: cfg, admin: admin, known: map[string]*topicInfo{}}
}

// get returns nil for a topic that is not in the cache.
func (ts *topicCache) get(name string) *topicInfo { return ts.known[name] }

// prepareDeadLetterTopic fails if the dead letter topic is unusable.
func (ts *topicCache) prepareDeadLetterTopic(ctx context.Context) error {
	name := ts.cfg.DeadTopic()
	if err := ts.prepare(ctx, &flowv1.KafkaDestination{Topic: name, Partitions: 1}); err != nil {
		return err
	}
	if t := ts.get(name); t.nameProblem != "" || t.compacted {
		return fmt.Errorf("cannot use topic %s: %s", name, cmp.Or(t.nameProblem, "its cleanup.policy must be delete"))
	}
	return nil
}

// ownTopicSettings returns the settings with which one of Shunt's own topics is created, or nil for any other topic.
// Dead letters and replay notes are kept until someone removes them.
func (ts *topicCache) ownTopicSettings(name string) map[string]string {
	switch name {
	case ts.cfg.DeadTopic():
		return map[string]string{"cleanup.policy": "delete", "retention.ms": "-1"}
	case ts.cfg.OwnTopic(deadletter.NotesTopic):
		return map[string]string{"cleanup.policy": "compact"}
	}
	return nil
}

// prepare puts each destination's topic in the cache, and creates the topics that do not exist.
func (ts *topicCache) prepare(ctx context.Context, destinations ...*flowv1.KafkaDestination) error {
	missing, err := ts.findMissing(ctx, destinations)
	if err != nil {
		return err
	}
	return ts.createAll(ctx, missing)
}

// wantedTopics holds destinations by the names of their topics.
type wantedTopics map[string]*flowv1.KafkaDestination

// findMissing caches the destinations' topics that exist or have an illegal name. It returns the other topics, which must be created.
func (ts *topicCache) findMissing(ctx context.Context, destinations []*flowv1.KafkaDestination) (wantedTopics, error) {
	wanted := wantedTopics{}
	for _, d := range destinations {
		switch {
		case ts.get(d.Topic) != nil:
		case config.LegalTopic(d.Topic):
			wanted[d.Topic] = d
		default:
			ts.known[d.Topic] = &topicInfo{nameProblem: "Kafka allows no topic of this name"}
		}
	}
	if len(wanted) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, ts.cfg.Kafka.SessionTimeout.AsDuration())
	defer cancel()
	return wanted, kafkaconn.Retry(ctx, func() error { return ts.loadSettings(ctx, wanted, nil) })
}

// loadSettings reads the settings and the leaders of the wanted topics. It caches each topic that exists, and removes that topic from wanted.
// created has the topics that the caller has just created.
func (ts *topicCache) loadSettings(ctx context.Context, wanted wantedTopics, created map[string]bool) error {
	described, err := kadm.NewClient(ts.admin).DescribeTopicConfigs(ctx, slices.Collect(maps.Keys(wanted))...)
	if err != nil {
		return fmt.Errorf("reading the settings of Kafka topics %.300s: %w", strings.Join(slices.Sorted(maps.Keys(wanted)), ", "), err)
	}
	var existing []*topicInfo
	for _, d := range described {
		if errors.Is(d.Err, kerr.UnknownTopicOrPartition) {
			continue
		} else if d.Err != nil {
			return fmt.Errorf("reading the settings of Kafka topic %s: %w", d.Name, d.Err)
		}
		t := &topicInfo{name: d.Name, maxBytes: defaultMaxBytes}
		for _, setting := range d.Configs {
			switch setting.Key {
			case "max.message.bytes":
				if limit, err := strconv.Atoi(setting.MaybeValue()); err == nil {
					t.maxBytes = min(max(limit, smallestMaxBytes), largestMaxBytes)
				}
			case "compression.type":
				t.recompressed = setting.MaybeValue() != "producer" && setting.MaybeValue() != ts.cfg.Kafka.Compression
			case "cleanup.policy":
				t.compacted = strings.Contains(setting.MaybeValue(), "compact")
			}
		}
		existing = append(existing, t)
	}
	err = refreshMetadata(ctx, ts.admin, existing, 0)
	for _, t := range existing {
		if t.metadata.Load() == nil {
			continue
		}
		if ts.known[t.name] = t; !created[t.name] {
			ts.unchecked = append(ts.unchecked, t.name)
		}
		delete(wanted, t.name)
	}
	return err
}
