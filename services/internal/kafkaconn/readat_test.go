package kafkaconn_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

type offsets = map[mark.Partition][]int64

func configFor(t *testing.T, env *testbed.Env, settings string) *config.Config {
	t.Helper()
	cfg, err := config.Parse("shunt.yaml", fmt.Appendf(nil, "pipeline: shop\nkafka: {brokers: [%q], %s}", env.Brokers[0], settings))
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

// fillTopic produces n records to each partition. A record's key is its partition number and offset.
func fillTopic(env *testbed.Env, topic string, partitions int32, n, valueBytes int) {
	random := rand.NewChaCha8([32]byte{})
	var records []*kgo.Record
	for partition := range partitions {
		for offset := range n {
			value := make([]byte, valueBytes)
			_, _ = random.Read(value)
			records = append(records, &kgo.Record{Topic: topic, Partition: partition, Key: fmt.Append(nil, partition, offset), Value: value})
		}
	}
	env.Produce(records...)
}

func expectRead(t *testing.T, env *testbed.Env, asked, want offsets) {
	t.Helper()
	found, err := kafkaconn.ReadAt(t.Context(), configFor(t, env, ""), asked)
	if err != nil {
		t.Fatal(err)
	}
	for p := range asked {
		if got := slices.Sorted(maps.Keys(found[p])); !slices.Equal(got, want[p]) {
			t.Errorf("%s: got offsets %v, want %v", p, got, want[p])
		}
		for offset, r := range found[p] {
			if string(r.Key) != fmt.Sprint(p.Number, offset) {
				t.Errorf("%s: offset %d has the record %q", p, offset, r.Key)
			}
		}
	}
}

// countRequests counts the requests of one kind from now on. With a real broker, the count stays 0.
func countRequests(env *testbed.Env, key kmsg.Key) *atomic.Int64 {
	var n atomic.Int64
	if env.Embedded != nil {
		env.Embedded.Kafka.ControlKey(key.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
			n.Add(1)
			return nil, nil, false
		})
	}
	return &n
}

func TestReadAtReadsHundredsOfPartitionsWithOneClient(t *testing.T) {
	env, asked := testbed.New(t), offsets{}
	for _, name := range []string{"A", "B"} {
		topic := env.CreateTopic(name, 200)
		fillTopic(env, topic, 200, 5, 10)
		for number := range int32(200) {
			asked[mark.Partition{Topic: topic, Number: number}] = []int64{int64(number % 4), 4}
		}
	}
	connections := countRequests(env, kmsg.ApiVersions)
	expectRead(t, env, asked, asked)
	if n := connections.Load(); n > 10 {
		t.Errorf("it opened %d connections", n)
	}
}

func TestReadAtSeeksOverLongGaps(t *testing.T) {
	env := testbed.New(t)
	p := mark.Partition{Topic: env.CreateTopic("A", 1)}
	fillTopic(env, p.Topic, 1, 4000, 10<<10) // About 40 fetches.
	fetches := countRequests(env, kmsg.Fetch)
	expectRead(t, env, offsets{p: {3999, 0, 2000, 2001, 0}}, offsets{p: {0, 2000, 2001, 3999}})
	if n := fetches.Load(); n > 12 {
		t.Errorf("it sent %d fetches", n)
	}
}

func TestAnOffsetThatIsGoneHidesNoOther(t *testing.T) {
	env := testbed.New(t)
	topic := env.CreateTopic("A", 4)
	fillTopic(env, topic, 4, 10, 10)
	at := func(number int32) mark.Partition { return mark.Partition{Topic: topic, Number: number} }
	var before kadm.Offsets
	before.AddOffset(topic, 0, 5, -1)
	before.AddOffset(topic, 1, 10, -1)
	if deleted, err := env.Admin.DeleteRecords(t.Context(), before); err != nil || deleted.Error() != nil {
		t.Fatal(err, deleted.Error())
	}
	expectRead(t, env,
		offsets{at(0): {1, 4, 5, 9}, at(1): {2, 9}, at(2): {0, 9, 500}, at(3): {500}},
		offsets{at(0): {5, 9}, at(2): {0, 9}})
}

func TestReadAtGivesUpWhenNoRecordArrives(t *testing.T) {
	env := testbed.New(t)
	p := mark.Partition{Topic: env.CreateTopic("A", 1)}
	_, err := kafkaconn.ReadAt(t.Context(), configFor(t, env, "session_timeout: 1s"), offsets{p: {0}})
	if !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), p.Topic) {
		t.Errorf("got %v", err)
	}
}
