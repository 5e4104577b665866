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
func (b *Bed) Client(options ...kgo.Opt) *kgo.Client {
	b.t.Helper()
	client, err := kgo.NewClient(slices.Concat([]kgo.Opt{
		kgo.SeedBrokers(b.Brokers...),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxWait(100 * time.Millisecond),
		kgo.MetadataMinAge(50 * time.Millisecond),
	}, b.options, options)...)
	check(b.t, err)
	b.t.Cleanup(client.Close)
	return client
}

func (b *Bed) producer() *kgo.Client {
	return b.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
}

// CreateTopic creates the topic Name+suffix, with settings such as
// "cleanup.policy=compact", and returns its name once it can be used.
func (b *Bed) CreateTopic(suffix string, partitions int32, settings ...string) string {
	b.t.Helper()
	return b.CreateTopicNamed(b.Name+suffix, partitions, settings...)
}

// CreateTopicNamed is CreateTopic for a name that has Name elsewhere in it.
func (b *Bed) CreateTopicNamed(topic string, partitions int32, settings ...string) string {
	b.t.Helper()
	configs := map[string]*string{}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		configs[name] = &value
	}
	_, err := b.Admin.CreateTopic(b.t.Context(), partitions, -1, configs, topic)
	check(b.t, err)
	b.waitForPartitions(topic, int(partitions))
	return topic
}

// GrowTopic gives a topic this many partitions in all, and replaces Bed.Kafka
// with a client that knows of them.
func (b *Bed) GrowTopic(topic string, partitions int) {
	b.t.Helper()
	responses, err := b.Admin.UpdatePartitions(b.t.Context(), partitions, topic)
	check(b.t, errors.Join(err, responses.Error()))
	b.waitForPartitions(topic, partitions)
	b.Kafka = b.producer()
}

func (b *Bed) waitForPartitions(topic string, n int) {
	b.t.Helper()
	Eventually(b.t, "topic "+topic, func() error {
		ends, err := b.listOffsets(b.Admin.ListEndOffsets, topic)
		if err == nil && len(ends) != n {
			return fmt.Errorf("it has %d partitions, not %d", len(ends), n)
		}
		return err
	})
}

// Topics returns the sorted names of the topics that start with Name.
func (b *Bed) Topics() []string {
	b.t.Helper()
	// A new client, as each keeps the list for a while.
	client := b.Client()
	defer client.Close()
	topics, err := kadm.NewClient(client).ListTopics(b.t.Context())
	check(b.t, err)
	return slices.DeleteFunc(topics.Names(), func(topic string) bool { return !strings.HasPrefix(topic, b.Name) })
}

// Produce writes records, each to the partition that it names, and fills in their offsets.
func (b *Bed) Produce(records ...*kgo.Record) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.t.Context(), Patience)
	defer cancel()
	check(b.t, b.Kafka.ProduceSync(ctx, records...).FirstErr())
}

// ProduceValues writes records without keys to partition 0.
func (b *Bed) ProduceValues(topic string, values ...string) {
	b.t.Helper()
	records := make([]*kgo.Record, len(values))
	for i, value := range values {
		records[i] = &kgo.Record{Topic: topic, Value: []byte(value)}
	}
	b.Produce(records...)
}

// ProduceShop writes the generator's next n messages, spread by key over the
// topic's partitions, and returns them.
func (b *Bed) ProduceShop(topic string, generator *shop.Generator, n int) []shop.Message {
	b.t.Helper()
	partitions := len(b.EndOffsets(topic))
	messages, records := make([]shop.Message, n), make([]*kgo.Record, n)
	for i := range n {
		messages[i] = generator.Next()
		records[i] = ShopRecord(topic, partitions, messages[i])
	}
	b.Produce(records...)
	return messages
}

// ShopRecord returns a message's record, for a goroutine that produces with Bed.Kafka itself.
func ShopRecord(topic string, partitions int, m shop.Message) *kgo.Record {
	return &kgo.Record{Topic: topic, Partition: int32(crc32.ChecksumIEEE(m.Key) % uint32(partitions)), Key: m.Key, Value: m.Value}
}

// EndOffsets returns the next offset of each partition, or nothing if the topic doesn't exist.
func (b *Bed) EndOffsets(topic string) map[int32]int64 {
	b.t.Helper()
	return b.offsets(b.Admin.ListEndOffsets, topic)
}

type lister func(context.Context, ...string) (kadm.ListedOffsets, error)

func (b *Bed) offsets(list lister, topic string) (offsets map[int32]int64) {
	b.t.Helper()
	Eventually(b.t, "the offsets of "+topic, func() (err error) {
		if offsets, err = b.listOffsets(list, topic); errors.Is(err, kerr.UnknownTopicOrPartition) && !b.exists(topic) {
			return nil
		}
		return err
	})
	return offsets
}

// exists asks with a new client, as the bed's may remember a topic as missing.
func (b *Bed) exists(topic string) bool {
	client := b.Client()
	defer client.Close()
	topics, err := kadm.NewClient(client).ListTopics(b.t.Context(), topic)
	return err != nil || topics.Has(topic)
}

func (b *Bed) listOffsets(list lister, topic string) (map[int32]int64, error) {
	listed, err := list(b.t.Context(), topic)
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
func (b *Bed) Read(topic string) []*kgo.Record {
	b.t.Helper()
	ends := b.EndOffsets(topic)
	for partition, start := range b.offsets(b.Admin.ListStartOffsets, topic) {
		if start >= ends[partition] {
			delete(ends, partition)
		}
	}
	// A transaction's marker is often a partition's last record, and tells that the end is reached.
	client := b.Client(kgo.ConsumeTopics(topic), kgo.KeepControlRecords())
	defer client.Close()
	ctx, cancel := context.WithTimeout(b.t.Context(), Patience)
	defer cancel()
	var records []*kgo.Record
	for len(ends) > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			b.t.Fatalf("reading %s up to %v: %v", topic, ends, err)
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
