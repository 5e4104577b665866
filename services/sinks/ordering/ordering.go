// Package ordering makes the changes to one key end in the order of their Kafka
// timestamps, also when the changes are in different source partitions.
//
// Partitions are read in parallel, so under a backlog one partition can be hours ahead of
// another. A change that is ahead of the pipeline's watermark therefore leaves a stamp in
// Redis, which holds the change's timestamp and partition under the change's key. If a change
// from another partition finds a later stamp, that change is superseded, and is not written.
// Within one partition the offsets decide the order, whatever the timestamps say.
//
// Stamps are removed once the watermark has passed them. A stream that reads all
// partitions, and is at most a second ahead in each partition, needs no stamps.
//
// A store's stream writer calls New and Stamps.Begin once, and Stamps.Chunk for each chunk.
// If Chunk.AheadOfWatermark or Chunk.MayBeSuperseded is true, the writer calls
// Chunk.UpdateStamps before it writes, and follows the Decision for each change.
//
// Read the files in this order:
//   - ordering.go says when a chunk needs stamps.
//   - decide.go decides which change wins. It does no I/O.
//   - update.go and update.lua store the stamps in Redis. stamp.go has their format.
//   - prune.go, prune.lua and scan.lua remove old stamps.
package ordering

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// slack is how far apart the timestamps of two changes must be for their order to be kept.
const slack = time.Second

// Stamps is one stream's access to the stamps of one store. One goroutine may use it at a time.
type Stamps struct {
	// keys has three Redis keys: the state hash, which describes the stamps, and the hashes of buckets 0 and 1.
	keys []string
	// replacedPrefix is the start of each StampReplacedKey.
	replacedPrefix string
	// streamID is random. The state hash holds the id of the one stream that may prune.
	streamID string
	// tags has the tag of each of the stream's partitions. ownTags has the same tags, separated by spaces.
	tags    map[mark.Partition]string
	ownTags string
	// committedWatermark is the latest batch's Watermarks.Committed. scannedWatermark is the value that the last scan used.
	committedWatermark, scannedWatermark int64
	// nextScan is the earliest time for the next scan. It limits the scans to a small share of Redis's time.
	nextScan time.Time
}

// New returns the Stamps with which a stream writes to the named store. It does no I/O.
func New(sinkName string, open *flowv1.Open) *Stamps {
	s := &Stamps{
		keys:           []string{rediskey.StampState(sinkName, open.Group), rediskey.Stamps(0, sinkName, open.Group), rediskey.Stamps(1, sinkName, open.Group)},
		replacedPrefix: rediskey.StampReplacedPrefix(sinkName, open.Group), streamID: rand.Text(), tags: map[mark.Partition]string{},
	}
	for _, partition := range open.Partitions {
		s.tags[mark.PartitionOf(partition)] = tagOf(mark.PartitionOf(partition))
	}
	s.ownTags = strings.Join(slices.Collect(maps.Values(s.tags)), " ")
	return s
}

// Begin makes this stream the only stream that prunes. An earlier stream may not have
// noticed a seek yet, and its watermark would then remove stamps that are needed.
func (s *Stamps) Begin(ctx context.Context, client redis.Cmdable) *redis.IntCmd {
	return client.HSet(ctx, s.keys[0], "v", mark.FormatVersion, "pruner", s.streamID)
}

// Chunk describes the timestamps of the batches that a store takes in one step. All times are in milliseconds.
type Chunk struct {
	*Stamps
	// The records' timestamps lie between oldest and newest. No unread record is older than watermark.
	oldest, newest, watermark int64
	now                       int64
}

// Chunk describes the next batches, and records their committed watermark for Prune.
// All of a stream's batches must pass through Chunk, in order.
func (s *Stamps) Chunk(batches []*sink.Batch) Chunk {
	c := Chunk{Stamps: s, watermark: batches[0].Watermarks.GetSent(), now: time.Now().UnixMilli()}
	c.oldest = c.now
	for _, b := range batches {
		if s.committedWatermark = b.Watermarks.GetCommitted(); len(b.TimestampDeltas) > 0 {
			c.oldest = min(c.oldest, b.BaseTimestamp+slices.Min(b.TimestampDeltas))
			c.newest = max(c.newest, b.BaseTimestamp+slices.Max(b.TimestampDeltas))
		}
	}
	c.newest = min(c.newest, c.now)
	return c
}

// AheadOfWatermark says whether some partition may still hold unread changes that are older
// than the chunk's changes. If so, the store must call UpdateStamps before it writes the chunk.
func (c Chunk) AheadOfWatermark() bool { return c.newest > c.watermark+slack.Milliseconds() }

// MayBeSuperseded says whether a stored stamp may supersede a change of the chunk. newest is the
// time of the newest stamp. If so, the store must call UpdateStamps before it writes the chunk.
func (c Chunk) MayBeSuperseded(newest int64) bool { return newest > c.oldest+slack.Milliseconds() }

// StateKey names the state hash, which changes whenever the time of the newest stamp changes.
func (s *Stamps) StateKey() string { return s.keys[0] }

// ReadNewest adds a read to a Redis pipeline. Once the pipeline has run, the
// returned function gives the time of the newest stamp, or 0 if there are no stamps.
func (s *Stamps) ReadNewest(ctx context.Context, pipe redis.Pipeliner) func() int64 {
	reply := pipe.HMGet(ctx, s.keys[0], "newest-0", "newest-1")
	return func() (newest int64) {
		for _, value := range reply.Val() {
			text, _ := value.(string)
			timestamp, _ := strconv.ParseInt(text, 10, 64) // An empty bucket has no time.
			newest = max(newest, timestamp)
		}
		return newest
	}
}

// StampReplacedKey names a key that another stream sets and deletes when it replaces one of the
// partition's stamps. If a store watches that key from before UpdateStamps until its
// write, the store never overwrites the other stream's later change.
func (s *Stamps) StampReplacedKey(p mark.Partition) string { return s.replacedPrefix + s.tags[p] }
