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
	// timestampTimeout keeps a status request quick. A later call fetches the timestamps that did not arrive
	// in time.
	timestampTimeout = 400 * time.Millisecond
	// The fetch sizes are small, because only the first record of each partition is needed. The broker still
	// returns a larger record batch, alone in its response.
	timestampFetchBytes, timestampPartitionBytes = 4 << 20, 32 << 10
)

// Timestamps finds the timestamps of records, and caches the latest result for each partition. The zero value
// is ready, and goroutines may share it.
type Timestamps struct{ cache sync.Map }

// cachedTimestamp is the value in Timestamps.cache. The key is a mark.Partition.
type cachedTimestamp struct {
	offset int64
	time   time.Time
}

// At returns the timestamp of the first record at or after each offset. It leaves out the partitions that it
// could not fetch within timestampTimeout.
func (s *Timestamps) At(ctx context.Context, cfg *config.Config, offsets map[mark.Partition]int64) map[mark.Partition]time.Time {
	times, missing := map[mark.Partition]time.Time{}, map[mark.Partition]int64{}
	for p, offset := range offsets {
		if cached, ok := s.cache.Load(p); ok && cached.(cachedTimestamp).offset == offset {
			times[p] = cached.(cachedTimestamp).time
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

// fetchFirstRecords calls found with the first record at or after each offset in missing. It deletes a
// partition from missing once the partition has returned a record or an error.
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
	defer func() { go client.Close() }() // Close can block if a broker is gone.
	ctx, cancel := context.WithTimeout(ctx, timestampTimeout)
	defer cancel()
	for len(missing) > 0 && ctx.Err() == nil {
		done := map[string][]int32{}
		Poll(ctx, client, 0).EachPartition(func(f kgo.FetchTopicPartition) {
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

// Age returns how old a record with this timestamp is. It returns nil if the record has no timestamp, and
// zero if the timestamp is in the future because the producer's clock is ahead.
func Age(timestamp time.Time) *durationpb.Duration {
	if timestamp.UnixMilli() <= 0 {
		return nil
	}
	return durationpb.New(max(0, time.Since(timestamp).Round(time.Millisecond)))
}
