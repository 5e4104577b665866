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
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/redis/go-redis/v9"
	"google.golang.org/grpc/codes"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/redisconn"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/publisher/sink"
)

// Sink is the Redis sink of one stream.
type Sink struct {
	client     *redis.Client
	group      string
	partitions []mark.Partition
	// marks is what Redis holds, unless it lost data or another stream wrote.
	marks mark.Positions
	chunk chunk
	// expires says that rows get a ttl.
	expires bool
}

// New returns the sink for a stream. expires says whether the pipeline has a route with a ttl.
func New(client *redis.Client, open *flowv1.Open, expires bool) *Sink {
	s := &Sink{client: client, group: open.Group, expires: expires}
	for _, p := range open.Partitions {
		s.partitions = append(s.partitions, mark.PartitionOf(p))
	}
	return s
}

// Name implements sink.Sink.
func (*Sink) Name() string { return mark.Redis }

// markKeys names a key for each partition, so that no stream's WATCH is disturbed by another's partitions.
func (s *Sink) markKeys(partitions []mark.Partition) []string {
	keys := make([]string, len(partitions))
	for i, p := range partitions {
		keys[i] = fmt.Sprintf("shunt:mark:%s:%d:%s", p.Topic, p.Number, s.group)
	}
	return keys
}

// Marks implements sink.Sink.
func (s *Sink) Marks(ctx context.Context) (mark.Positions, error) {
	// A failover may have brought a Redis with other settings.
	err := redisconn.Check(ctx, s.client, s.expires)
	if err == nil {
		s.marks, err = s.readMarks(ctx)
	}
	return maps.Clone(s.marks), err
}

func (s *Sink) readMarks(ctx context.Context) (mark.Positions, error) {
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

// Begin implements sink.Sink. Nothing else creates a mark: a write that did would hide a wipe.
func (s *Sink) Begin(ctx context.Context, starts mark.Positions) error {
	return s.apply(ctx, starts)
}

// Write implements sink.Store. The batches are one chunk, so a chunk ends between records.
func (s *Sink) Write(ctx context.Context, batches []*sink.Batch) error {
	rows, err := storedRows(ctx, s.client, keysToKeep(batches))
	if err != nil {
		return err
	}
	defer s.chunk.reset()
	moved := mark.Positions{}
	for _, b := range batches {
		s.chunk.add(b, s.marks, rows)
		b.Advance(s.marks, moved)
	}
	return s.apply(ctx, moved)
}

// storedRows may run ahead of the transaction, which fails if another stream has written meanwhile.
func storedRows(ctx context.Context, client redis.Cmdable, keys []string) (map[string][]byte, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	values, err := client.MGet(ctx, keys...).Result()
	if err != nil {
		return nil, fmt.Errorf("reading rows from Redis: %w", err)
	}
	rows := map[string][]byte{}
	for i, value := range values {
		if row, found := value.(string); found {
			rows[keys[i]] = []byte(row)
		}
	}
	return rows, nil
}

func (s *Sink) apply(ctx context.Context, moved mark.Positions) error {
	if len(moved) == 0 {
		return nil
	}
	partitions := slices.Collect(maps.Keys(moved))
	keys := s.markKeys(partitions)
	err := s.client.Watch(ctx, func(tx *redis.Tx) error {
		if err := s.watchMarks(ctx, tx, partitions, keys); err != nil {
			tx.Unwatch(ctx) // The connection goes back to the pool.
			return err
		}
		texts := make([]string, 0, 2*len(keys))
		for i, p := range partitions {
			texts = append(texts, keys[i], moved[p].Text())
		}
		pipe := tx.TxPipeline()
		s.chunk.queue(ctx, pipe)
		pipe.MSet(ctx, texts)
		switch _, err := pipe.Exec(ctx); {
		case errors.Is(err, redis.TxFailedErr):
			return errMarkMoved(partitions[0])
		case err != nil:
			return fmt.Errorf("writing to Redis: %w", err)
		}
		return nil
	})
	if err == nil {
		maps.Copy(s.marks, moved)
	}
	return err
}

// watchMarks fails if a mark is not where this stream left it, and makes the transaction fail if one changes later.
func (s *Sink) watchMarks(ctx context.Context, tx *redis.Tx, partitions []mark.Partition, keys []string) error {
	watch := []any{"watch"}
	for _, key := range keys {
		watch = append(watch, key)
	}
	pipe := tx.Pipeline()
	pipe.Do(ctx, watch...)
	texts := pipe.MGet(ctx, keys...)
	if _, err := pipe.Exec(ctx); err != nil {
		return fmt.Errorf("writing to Redis: %w", err)
	}
	for i, p := range partitions {
		text, stored := texts.Val()[i].(string)
		if want, marked := s.marks[p]; stored != marked || stored && text != want.Text() {
			return errMarkMoved(p)
		}
	}
	return nil
}

// Check implements sink.Store.
func (s *Sink) Check(ctx context.Context) error {
	marks, err := s.readMarks(ctx)
	if err != nil {
		return err
	}
	for p, want := range s.marks {
		if marks[p] != want {
			return errMarkMoved(p)
		}
	}
	return nil
}

func errMarkMoved(p mark.Partition) error {
	return rpc.Errorf(codes.Aborted, "MARK_MOVED", "Redis's mark for %s is not where this stream left it: Redis lost data, or another stream wrote", p)
}
