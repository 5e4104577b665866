package kafkaconn

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

const (
	// timestampTimeout keeps a status quick. What is not fetched by then is fetched by a later call.
	timestampTimeout = 400 * time.Millisecond
	// Only a partition's first record is wanted. A larger batch still comes, alone.
	timestampFetchBytes, timestampPartitionBytes = 4 << 20, 32 << 10
)

// Timestamps finds the timestamps of records, and remembers the latest answer for
// each partition. The zero value is ready, and goroutines may share it.
type Timestamps struct{ cache sync.Map }

type cachedTimestamp struct {
	offset int64
	time   time.Time
}

// At returns the timestamp of the first record at or after each offset. It
// leaves out those that it couldn't fetch in time.
func (s *Timestamps) At(ctx context.Context, cfg *config.Config, offsets map[mark.Partition]int64) map[mark.Partition]time.Time {
	times, missing := map[mark.Partition]time.Time{}, map[mark.Partition]int64{}
	for p, offset := range offsets {
		if known, ok := s.cache.Load(p); ok && known.(cachedTimestamp).offset == offset {
			times[p] = known.(cachedTimestamp).time
		} else {
			missing[p] = offset
		}
	}
	fetchFirstRecords(ctx, cfg, missing, func(p mark.Partition, r *kgo.Record) {
		times[p] = r.Timestamp
		s.cache.Store(p, cachedTimestamp{offsets[p], r.Timestamp})
	})
	return times
}

// fetchFirstRecords passes on the first record from each offset, and empties missing as it goes.
func fetchFirstRecords(ctx context.Context, cfg *config.Config, missing map[mark.Partition]int64, found func(mark.Partition, *kgo.Record)) {
	if len(missing) == 0 {
		return
	}
	from := byTopic(missing, kgo.NewOffset().At)
	client, err := Open(cfg, append(sourceOptions(timestampPartitionBytes), kgo.ConsumePartitions(from), kgo.DisableFetchSessions(),
		kgo.FetchMaxBytes(timestampFetchBytes), kgo.FetchMaxPartitionBytes(timestampPartitionBytes), kgo.FetchMaxWait(timestampTimeout/8))...)
	if err != nil {
		return
	}
	defer func() { go client.Close() }() // A broker that is gone would hold up the answer.
	ctx, cancel := context.WithTimeout(ctx, timestampTimeout)
	defer cancel()
	for len(missing) > 0 && ctx.Err() == nil {
		done := map[string][]int32{}
		client.PollFetches(ctx).EachPartition(func(f kgo.FetchTopicPartition) {
			p := mark.Partition{Topic: f.Topic, Number: f.Partition}
			if _, wanted := missing[p]; !wanted || len(f.Records) == 0 && f.Err == nil {
				return
			}
			if len(f.Records) > 0 {
				found(p, f.Records[0])
			}
			delete(missing, p)
			done[p.Topic] = append(done[p.Topic], p.Number)
		})
		client.PauseFetchPartitions(done)
	}
}

// Age says how old a record with this timestamp is: nil if it has none, and zero if its producer's clock is ahead.
func Age(timestamp time.Time) *durationpb.Duration {
	if timestamp.UnixMilli() <= 0 {
		return nil
	}
	return durationpb.New(max(0, time.Since(timestamp).Round(time.Millisecond)))
}
