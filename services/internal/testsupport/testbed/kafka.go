package testbed

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/demo/shop"
)

// Client returns a new Kafka client that reads as read_committed, from the start.
func (e *Env) Client(options ...kgo.Opt) *kgo.Client {
	e.t.Helper()
	client, err := kgo.NewClient(slices.Concat([]kgo.Opt{
		kgo.SeedBrokers(e.Brokers...),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxWait(100 * time.Millisecond),
		kgo.MetadataMinAge(50 * time.Millisecond),
	}, e.options, options)...)
	check(e.t, err)
	e.t.Cleanup(client.Close)
	return client
}

func (e *Env) producer() *kgo.Client {
	return e.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
}

// CreateTopic creates the topic Name+suffix, with settings such as
// "cleanup.policy=compact", and returns its name once it can be used.
func (e *Env) CreateTopic(suffix string, partitions int32, settings ...string) string {
	e.t.Helper()
	return e.CreateTopicNamed(e.Name+suffix, partitions, settings...)
}

// CreateTopicNamed is like CreateTopic, but takes the topic's whole name. Use it when Name
// is not at the start of the topic's name.
func (e *Env) CreateTopicNamed(topic string, partitions int32, settings ...string) string {
	e.t.Helper()
	configs := map[string]*string{}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		configs[name] = &value
	}
	_, err := e.Admin.CreateTopic(e.t.Context(), partitions, -1, configs, topic)
	check(e.t, err)
	e.waitForPartitions(topic, int(partitions))
	return topic
}

// GrowTopic raises a topic's number of partitions to the given total. It replaces Env.Kafka
// with a client that knows the new partitions.
func (e *Env) GrowTopic(topic string, partitions int) {
	e.t.Helper()
	responses, err := e.Admin.UpdatePartitions(e.t.Context(), partitions, topic)
	check(e.t, errors.Join(err, responses.Error()))
	e.waitForPartitions(topic, partitions)
	e.Kafka = e.producer()
}

func (e *Env) waitForPartitions(topic string, n int) {
	e.t.Helper()
	Eventually(e.t, "topic "+topic, func() error {
		ends, err := e.listOffsets(e.Admin.ListEndOffsets, topic)
		if err == nil && len(ends) != n {
			return fmt.Errorf("it has %d partitions, not %d", len(ends), n)
		}
		return err
	})
}

// Topics returns the sorted names of the topics that start with Name.
func (e *Env) Topics() []string {
	e.t.Helper()
	// Use a new client, because a client caches the list of topics for a while.
	client := e.Client()
	defer client.Close()
	topics, err := kadm.NewClient(client).ListTopics(e.t.Context())
	check(e.t, err)
	return slices.DeleteFunc(topics.Names(), func(topic string) bool { return !strings.HasPrefix(topic, e.Name) })
}

// Produce writes records, each to the partition that it names, and fills in their offsets.
func (e *Env) Produce(records ...*kgo.Record) {
	e.t.Helper()
	ctx, cancel := context.WithTimeout(e.t.Context(), Patience)
	defer cancel()
	check(e.t, e.Kafka.ProduceSync(ctx, records...).FirstErr())
}

// ProduceValues writes records without keys to partition 0.
func (e *Env) ProduceValues(topic string, values ...string) {
	e.t.Helper()
	records := make([]*kgo.Record, len(values))
	for i, value := range values {
		records[i] = &kgo.Record{Topic: topic, Value: []byte(value)}
	}
	e.Produce(records...)
}

// ProduceShop writes the generator's next n messages, spread by key over the
// topic's partitions, and returns them.
func (e *Env) ProduceShop(topic string, generator *shop.Generator, n int) []shop.Message {
	e.t.Helper()
	partitions := len(e.EndOffsets(topic))
	messages, records := make([]shop.Message, n), make([]*kgo.Record, n)
	for i := range n {
		messages[i] = generator.Next()
		records[i] = ShopRecord(topic, partitions, messages[i])
	}
	e.Produce(records...)
	return messages
}

// ShopRecord returns a message's record, for a goroutine that produces with Env.Kafka itself.
func ShopRecord(topic string, partitions int, m shop.Message) *kgo.Record {
	return &kgo.Record{Topic: topic, Partition: int32(crc32.ChecksumIEEE(m.Key) % uint32(partitions)), Key: m.Key, Value: m.Value}
}

// EndOffsets returns the next offset of each partition, or nothing if the topic doesn't exist.
func (e *Env) EndOffsets(topic string) map[int32]int64 {
	e.t.Helper()
	return e.offsets(e.Admin.ListEndOffsets, topic)
}

type lister func(context.Context, ...string) (kadm.ListedOffsets, error)

func (e *Env) offsets(list lister, topic string) (offsets map[int32]int64) {
	e.t.Helper()
	Eventually(e.t, "the offsets of "+topic, func() (err error) {
		if offsets, err = e.listOffsets(list, topic); errors.Is(err, kerr.UnknownTopicOrPartition) && !e.exists(topic) {
			return nil
		}
		return err
	})
	return offsets
}

// exists reports whether a topic exists. It uses a new client, because Env.Admin may have
// cached the topic as missing.
func (e *Env) exists(topic string) bool {
	client := e.Client()
	defer client.Close()
	topics, err := kadm.NewClient(client).ListTopics(e.t.Context(), topic)
	return err != nil || topics.Has(topic)
}

func (e *Env) listOffsets(list lister, topic string) (map[int32]int64, error) {
	listed, err := list(e.t.Context(), topic)
	if err = errors.Join(err, listed.Error()); err != nil {
		return nil, err
	}
	offsets := map[int32]int64{}
	listed.Each(func(o kadm.ListedOffset) { offsets[o.Partition] = o.Offset })
	return offsets, nil
}

// Read returns a topic's committed records, by partition and then offset. It
// reads to the end that the topic has now, so it waits for open transactions.
// A topic that doesn't exist has no records.
func (e *Env) Read(topic string) []*kgo.Record {
	e.t.Helper()
	ends := e.EndOffsets(topic)
	for partition, start := range e.offsets(e.Admin.ListStartOffsets, topic) {
		if start >= ends[partition] {
			delete(ends, partition)
		}
	}
	// Control records are kept, because a partition's last record is often a transaction's
	// marker. Without the marker, the reader could not tell that it has reached the end.
	client := e.Client(kgo.ConsumeTopics(topic), kgo.KeepControlRecords())
	defer client.Close()
	ctx, cancel := context.WithTimeout(e.t.Context(), Patience)
	defer cancel()
	var records []*kgo.Record
	for len(ends) > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			e.t.Fatalf("reading %s up to %v: %v", topic, ends, err)
		}
		for record := range fetches.RecordsAll() {
			if !record.Attrs.IsControl() {
				records = append(records, record)
			}
			if record.Offset+1 >= ends[record.Partition] {
				delete(ends, record.Partition)
			}
		}
	}
	slices.SortStableFunc(records, func(x, y *kgo.Record) int { return int(x.Partition - y.Partition) })
	return records
}

// Header returns the value of a record's header, or "" if it has none of that name.
func Header(record *kgo.Record, name string) string {
	for _, header := range record.Headers {
		if header.Key == name {
			return string(header.Value)
		}
	}
	return ""
}
