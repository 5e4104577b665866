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

// evictionCheckInterval is how often a stream checks that Redis's eviction policy can't drop rows.
const evictionCheckInterval = 5 * time.Second

// streamWriter writes one pipeline stream to Redis.
type streamWriter struct {
	client     *redis.Client
	group      string
	partitions []mark.Partition
	// hasTTL says that some rows get a ttl, which rules out more eviction policies.
	hasTTL bool
	// evictionCheckedAt is when Redis's eviction policy was last checked.
	evictionCheckedAt time.Time
	// marks are the marks as this stream last read or wrote them. Redis
	// holds the same marks, unless Redis has lost data or another stream has written.
	marks  mark.Positions
	buffer rowBuffer
	stamps *ordering.Stamps
	outbox *outbox
}

// NewStreamWriter implements sink.Client.
func (c *client) NewStreamWriter(stream *sink.Stream) sink.StreamWriter {
	return newStreamWriter(c.redis, stream, redisconn.HasTTLRoutes(c.cfg))
}

// newStreamWriter does no I/O. hasTTL says whether the pipeline has a route with a ttl.
func newStreamWriter(client *redis.Client, stream *sink.Stream, hasTTL bool) *streamWriter {
	open := stream.Open
	s := &streamWriter{client: client, group: open.Group, hasTTL: hasTTL, stamps: ordering.New(mark.Redis, open), outbox: newOutbox(open, &stream.Committed)}
	for _, p := range open.Partitions {
		s.partitions = append(s.partitions, mark.PartitionOf(p))
	}
	return s
}

func setsTTL(d *flowv1.Destination) bool { return d.GetRedis().GetTtlMs() > 0 }

// anyHasTTL says whether a destination of the batches gives its rows a ttl.
func anyHasTTL(batches []*sink.Batch) bool {
	return slices.ContainsFunc(batches, func(b *sink.Batch) bool { return slices.ContainsFunc(b.Destinations, setsTTL) })
}

// WritesInBackground implements sink.StreamWriter.
func (*streamWriter) WritesInBackground() bool { return false }

// Name implements sink.Resumable and sink.Writer.
func (*streamWriter) Name() string { return mark.Redis }

// markKeys returns the key of each partition's mark.
func (s *streamWriter) markKeys(partitions []mark.Partition) []string {
	keys := make([]string, len(partitions))
	for i, p := range partitions {
		keys[i] = rediskey.Mark(p, s.group)
	}
	return keys
}

// Marks implements sink.Resumable.
func (s *streamWriter) Marks(ctx context.Context) (mark.Positions, error) {
	// A failover may have brought a Redis with other settings.
	err := s.checkEviction(ctx)
	if err == nil {
		s.marks, err = s.readMarks(ctx)
	}
	return maps.Clone(s.marks), err
}

// readMarks returns the marks that Redis holds for the stream's partitions. It leaves out a partition without a mark.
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

// checkEviction fails if Redis may evict rows, or is a Redis Cluster.
func (s *streamWriter) checkEviction(ctx context.Context) error {
	s.evictionCheckedAt = time.Now()
	return redisconn.Check(ctx, s.client, s.hasTTL)
}

// Begin implements sink.Resumable. It sets the marks to Redis's start positions, and loads the outbox.
// Only Begin creates marks. If Write created a missing mark, a wipe of Redis would go unnoticed.
func (s *streamWriter) Begin(ctx context.Context, all sink.Starts) error {
	starts := all[mark.Redis]
	s.outbox.readStarts, s.outbox.kafkaStarts = all.Lowest(), all[mark.Kafka]
	return s.transact(ctx, starts, func(t *transaction) error {
		if err := t.checkAndWatchMarks(ctx, t.Pipeline()); err != nil {
			return err
		}
		if err := s.outbox.load(ctx, t, slices.Collect(maps.Keys(starts))); err != nil {
			return err
		}
		return t.commit(ctx, func(pipe redis.Pipeliner) { s.stamps.Begin(ctx, pipe) })
	})
}

// Write implements sink.Writer. One transaction writes the rows of all the batches, stores their dead letters
// in the outbox, and moves the marks. A batch ends between two source records, so Redis gets all of a record's rows or none.
func (s *streamWriter) Write(ctx context.Context, batches []*sink.Batch) error {
	defer s.buffer.reset(nil)
	newMarks, hasRows := mark.Positions{}, false
	for _, b := range batches {
		b.AdvanceMarks(s.marks, newMarks)
		hasRows = hasRows || slices.ContainsFunc(b.Destinations, isForRedis)
	}
	if !s.hasTTL && anyHasTTL(batches) { // A reload of the routes has added a ttl.
		s.hasTTL = true
		if err := s.checkEviction(ctx); err != nil {
			return err
		}
	}
	chunk := s.stamps.Chunk(batches)
	needsStamps := hasRows && chunk.AheadOfWatermark()
	var letters []outboxEntry
	err := s.transact(ctx, newMarks, func(t *transaction) (err error) {
		// Each case checks and watches the marks. The cases differ only in what they do about stamps.
		var decisions []ordering.Decision
		switch {
		case needsStamps:
			decisions, err = s.updateStamps(ctx, t, chunk, batches)
		case hasRows:
			needsStamps, err = s.mayBeSuperseded(ctx, t, chunk)
			if err == nil && needsStamps {
				err = redis.TxFailedErr // transact starts another attempt, which updates the stamps.
			}
		default:
			err = t.checkAndWatchMarks(ctx, t.Pipeline())
		}
		if err == nil {
			err = s.loadRows(ctx, t, batches, decisions)
		}
		if err != nil {
			return err
		}
		letters = s.outbox.newEntries(batches, s.marks, s.buffer.incomplete)
		return t.commit(ctx, func(pipe redis.Pipeliner) {
			s.buffer.queue(ctx, pipe)
			s.outbox.queue(ctx, pipe, letters)
		})
	})
	if err == nil {
		s.buffer.rejectIncomplete()
		s.outbox.afterWrite(batches, letters)
	}
	return err
}

// mayBeSuperseded checks and watches the marks, and says whether a stored stamp may supersede a write of the chunk.
// It also watches the time of the newest stamp, so the commit fails if such a stamp appears afterwards.
func (s *streamWriter) mayBeSuperseded(ctx context.Context, t *transaction, chunk ordering.Chunk) (bool, error) {
	pipe := t.Pipeline()
	pipe.Do(ctx, "watch", chunk.StateKey())
	newest := chunk.ReadNewest(ctx, pipe)
	err := t.checkAndWatchMarks(ctx, pipe)
	return chunk.MayBeSuperseded(newest()), err
}

// updateStamps checks and watches the marks, stamps the chunk's writes to Redis, and returns a decision for each
// of those writes. The commit fails if another stream then replaces a stamp of one of the chunk's partitions.
func (s *streamWriter) updateStamps(ctx context.Context, t *transaction, chunk ordering.Chunk, batches []*sink.Batch) ([]ordering.Decision, error) {
	pipe, watch := t.Pipeline(), []any{"watch"}
	for p := range t.newMarks {
		watch = append(watch, chunk.StampReplacedKey(p))
	}
	pipe.Do(ctx, watch...)
	if err := t.checkAndWatchMarks(ctx, pipe); err != nil {
		return nil, err
	}
	var changes []ordering.Change
	for _, w := range sink.SelectWrites(batches, s.marks, isForRedis) {
		changes = append(changes, ordering.Change{Key: unsafeString(w.Key), Source: w.Source, Timestamp: w.Timestamp, KeptColumns: w.Destination.GetRedis().KeepColumns})
	}
	result, err := chunk.UpdateStamps(ctx, t, changes, ordering.VersionRequest{})
	return result.Decisions, err
}

// loadRows fills the buffer with the batches' writes. decisions is nil if the chunk needs no stamps.
func (s *streamWriter) loadRows(ctx context.Context, t *transaction, batches []*sink.Batch, decisions []ordering.Decision) error {
	storedKeys := keysToRead(batches, s.marks, decisions)
	if len(storedKeys) > 0 && decisions != nil { // Another stream may change a row between this read and the commit.
		if err := t.Watch(ctx, storedKeys...).Err(); err != nil {
			return fmt.Errorf("reading rows from Redis: %w", err)
		}
	}
	return s.buffer.load(ctx, t, batches, s.marks, decisions, storedKeys)
}

// Check implements sink.StreamWriter. It compares the marks, so lost data is noticed even when there is no traffic.
// It also checks the eviction policy, and removes from the outbox the letters that Kafka has committed.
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
	if time.Since(s.evictionCheckedAt) >= evictionCheckInterval {
		if err := s.checkEviction(ctx); err != nil {
			return err
		}
	}
	return s.outbox.removeCommitted(ctx, s.client)
}

// Prune implements sink.StreamWriter.
func (s *streamWriter) Prune(ctx context.Context, scanAbove int64) (int64, error) {
	return s.stamps.Prune(ctx, s.client, scanAbove)
}
