// Package redissink writes dimension rows to Redis.
//
// One transaction applies a chunk of writes and moves its partitions' marks, and
// it does so only if each mark is where the chunk starts. So neither a replay nor
// a stale publisher can put an older row back, and lost data shows as a mark that
// is missing or behind.
//
// A script could do the same, but Redis hashes and copies each of a script's
// arguments, which costs it more than the write.
package redissink

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/redisconn"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
	"github.com/shunt-cdc/shunt/services/sinks/ordering"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// policyInterval is how soon a stream notices that Redis was told to evict rows.
const policyInterval = 5 * time.Second

// streamWriter is the Redis sink of one stream.
type streamWriter struct {
	client     *redis.Client
	group      string
	partitions []mark.Partition
	// expires says that rows get a ttl. policyChecked is when Redis's eviction policy was last found to suit that.
	expires       bool
	policyChecked time.Time
	// marks is what Redis holds, unless it lost data or another stream wrote.
	marks  mark.Positions
	chunk  chunk
	stamps *ordering.Stamps
	outbox *outbox
}

// NewStreamWriter implements sink.Client.
func (c *client) NewStreamWriter(stream *sink.Stream) sink.StreamWriter {
	return newStreamWriter(c.redis, stream, redisconn.Expires(c.cfg))
}

// newStreamWriter takes expires, which says whether the pipeline has a route with a ttl.
func newStreamWriter(client *redis.Client, stream *sink.Stream, expires bool) *streamWriter {
	open := stream.Open
	s := &streamWriter{client: client, group: open.Group, expires: expires, stamps: ordering.New(mark.Redis, open), outbox: newOutbox(open, &stream.Committed)}
	for _, p := range open.Partitions {
		s.partitions = append(s.partitions, mark.PartitionOf(p))
	}
	return s
}

// anyHasTTL says whether a destination of the batches gives its rows a ttl.
func anyHasTTL(batches []*sink.Batch) bool {
	hasTTL := func(d *flowv1.Destination) bool { return d.GetRedis().GetTtlMs() > 0 }
	return slices.ContainsFunc(batches, func(b *sink.Batch) bool { return slices.ContainsFunc(b.Destinations, hasTTL) })
}

// WritesInBackground implements sink.StreamWriter.
func (*streamWriter) WritesInBackground() bool { return false }

// Name implements sink.Sink.
func (*streamWriter) Name() string { return mark.Redis }

// markKeys names a key for each partition, so that no stream's WATCH is disturbed by another's partitions.
func (s *streamWriter) markKeys(partitions []mark.Partition) []string {
	keys := make([]string, len(partitions))
	for i, p := range partitions {
		keys[i] = rediskey.Mark(p, s.group)
	}
	return keys
}

// Marks implements sink.Sink.
func (s *streamWriter) Marks(ctx context.Context) (mark.Positions, error) {
	// A failover may have brought a Redis with other settings.
	err := s.checkPolicy(ctx)
	if err == nil {
		s.marks, err = s.readMarks(ctx)
	}
	return maps.Clone(s.marks), err
}

func (s *streamWriter) readMarks(ctx context.Context) (mark.Positions, error) {
	marks, keys := mark.Positions{}, s.markKeys(s.partitions)
	if len(keys) == 0 {
		return marks, nil
	}
	texts, err := s.client.MGet(ctx, keys...).Result()
	if err != nil {
		return nil, fmt.Errorf("reading marks from Redis: %w", err)
	}
	for i, p := range s.partitions {
		if text, found := texts[i].(string); found {
			if marks[p], err = mark.Parse(text); err != nil {
				return nil, fmt.Errorf("%s: %w", keys[i], err)
			}
		}
	}
	return marks, nil
}

func (s *streamWriter) checkPolicy(ctx context.Context) error {
	s.policyChecked = time.Now()
	return redisconn.Check(ctx, s.client, s.expires)
}

// Begin implements sink.Sink. Nothing else creates a mark: a write that did would hide a wipe.
func (s *streamWriter) Begin(ctx context.Context, all sink.Starts) error {
	starts := all[mark.Redis]
	s.outbox.reading, s.outbox.kafka = all.Lowest(), all[mark.Kafka]
	return s.transact(ctx, starts, func(t *transaction) error {
		if err := t.watch(ctx, t.Pipeline()); err != nil {
			return err
		}
		if err := s.outbox.load(ctx, t, slices.Collect(maps.Keys(starts))); err != nil {
			return err
		}
		return t.commit(ctx, func(pipe redis.Pipeliner) { s.stamps.Begin(ctx, pipe) })
	})
}

// Write implements sink.Store. The batches are one chunk, so a chunk ends between records.
func (s *streamWriter) Write(ctx context.Context, batches []*sink.Batch) error {
	defer s.chunk.reset(nil)
	moved, hasRows := mark.Positions{}, false
	for _, b := range batches {
		b.AdvanceMarks(s.marks, moved)
		hasRows = hasRows || slices.ContainsFunc(b.Destinations, forRedis)
	}
	if !s.expires && anyHasTTL(batches) { // A reload has added a ttl.
		s.expires = true
		if err := s.checkPolicy(ctx); err != nil {
			return err
		}
	}
	order := s.stamps.Chunk(batches)
	claims := hasRows && order.Ahead()
	var letters []outboxEntry
	err := s.transact(ctx, moved, func(t *transaction) (err error) {
		var verdicts []ordering.Verdict
		switch {
		case claims:
			verdicts, err = s.claim(ctx, t, order, batches)
		case hasRows:
			claims, err = s.isBehind(ctx, t, order)
			if err == nil && claims {
				err = redis.TxFailedErr // The next attempt claims.
			}
		default:
			err = t.watch(ctx, t.Pipeline())
		}
		if err == nil {
			err = s.fillChunk(ctx, t, batches, verdicts)
		}
		if err != nil {
			return err
		}
		letters = s.outbox.entriesOf(batches, s.marks, s.chunk.incomplete)
		return t.commit(ctx, func(pipe redis.Pipeliner) {
			s.chunk.queue(ctx, pipe)
			s.outbox.queue(ctx, pipe, letters)
		})
	})
	if err == nil {
		s.chunk.rejectIncomplete()
		s.outbox.advance(batches, letters)
	}
	return err
}

// isBehind watches the marks, and says whether a stamp may supersede some of the chunk. If none may, the transaction fails if such a stamp appears.
func (s *streamWriter) isBehind(ctx context.Context, t *transaction, order ordering.Chunk) (bool, error) {
	pipe := t.Pipeline()
	pipe.Do(ctx, "watch", order.NewestKey())
	newest := order.ReadNewest(ctx, pipe)
	err := t.watch(ctx, pipe)
	return order.Behind(newest()), err
}

// claim watches the marks, stamps the chunk's writes, and returns a verdict for each.
func (s *streamWriter) claim(ctx context.Context, t *transaction, order ordering.Chunk, batches []*sink.Batch) ([]ordering.Verdict, error) {
	pipe, watch := t.Pipeline(), []any{"watch"}
	for p := range t.moved {
		watch = append(watch, order.OvertakenKey(p))
	}
	pipe.Do(ctx, watch...)
	if err := t.watch(ctx, pipe); err != nil {
		return nil, err
	}
	var changes []ordering.Change
	for _, w := range sink.SelectWrites(batches, s.marks, forRedis) {
		changes = append(changes, ordering.Change{Key: view(w.Key), Source: w.Source, Timestamp: w.Timestamp, Kept: w.Destination.GetRedis().KeepColumns})
	}
	result, err := order.Claim(ctx, t, changes, ordering.Versions{})
	return result.Verdicts, err
}

// fillChunk puts the batches' writes into the chunk. verdicts is nil if the writes were not claimed.
func (s *streamWriter) fillChunk(ctx context.Context, t *transaction, batches []*sink.Batch, verdicts []ordering.Verdict) error {
	partial := keysToRead(batches, s.marks, verdicts)
	if len(partial) > 0 && verdicts != nil { // Another partition's change may come between the read and the write.
		if err := t.Watch(ctx, partial...).Err(); err != nil {
			return fmt.Errorf("reading rows from Redis: %w", err)
		}
	}
	return s.chunk.load(ctx, t, batches, s.marks, verdicts, partial)
}

// Check implements sink.Store. It also removes the pending letters that are no longer needed.
func (s *streamWriter) Check(ctx context.Context) error {
	marks, err := s.readMarks(ctx)
	if err != nil {
		return err
	}
	for p, want := range s.marks {
		if marks[p] != want {
			return errMarkMoved(p)
		}
	}
	if time.Since(s.policyChecked) >= policyInterval {
		if err := s.checkPolicy(ctx); err != nil {
			return err
		}
	}
	return s.outbox.removeCommitted(ctx, s.client)
}

// Prune implements sink.Store.
func (s *streamWriter) Prune(ctx context.Context, scanAbove int64) (int64, error) {
	return s.stamps.Prune(ctx, s.client, scanAbove)
}
