// Package redissink writes dimension rows to Redis.
//
// One script applies a chunk of writes and moves its partitions' marks, and it
// does so only if each mark is where the chunk starts. So neither a replay nor a
// stale publisher can put an older row back, and lost data shows as a mark that
// is missing or behind.
package redissink

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"strconv"

	"github.com/redis/go-redis/v9"
	"google.golang.org/grpc/codes"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/redisconn"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/publisher/sink"
)

//go:embed write.lua
var writeSource string
var writeScript = redis.NewScript(writeSource)

// Sink is the Redis sink of one stream.
type Sink struct {
	client     *redis.Client
	group      string
	partitions []mark.Partition
	// marks is what Redis holds, unless it lost data or another stream wrote.
	marks mark.Positions
	chunk chunk
}

// New returns the sink for a stream.
func New(client *redis.Client, open *flowv1.Open) *Sink {
	s := &Sink{client: client, group: open.Group}
	for _, p := range open.Partitions {
		s.partitions = append(s.partitions, mark.PartitionOf(p))
	}
	return s
}

// Name implements sink.Sink.
func (*Sink) Name() string { return mark.Redis }

func (s *Sink) place(p mark.Partition) (key, field string) {
	return "shunt:marks:" + p.Topic + ":" + s.group, strconv.Itoa(int(p.Number))
}

// Marks implements sink.Sink.
func (s *Sink) Marks(ctx context.Context) (mark.Positions, error) {
	// A failover may have brought a Redis with other settings.
	err := redisconn.Check(ctx, s.client)
	if err == nil {
		s.marks, err = s.readMarks(ctx)
	}
	return maps.Clone(s.marks), err
}

func (s *Sink) readMarks(ctx context.Context) (mark.Positions, error) {
	pipe := s.client.Pipeline()
	hashes := map[string]*redis.MapStringStringCmd{}
	for _, p := range s.partitions {
		if key, _ := s.place(p); hashes[key] == nil {
			hashes[key] = pipe.HGetAll(ctx, key)
		}
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, fmt.Errorf("reading marks from Redis: %w", err)
	}
	marks := mark.Positions{}
	for _, p := range s.partitions {
		key, field := s.place(p)
		text, found := hashes[key].Val()[field]
		if !found {
			continue
		}
		position, err := mark.Parse(text)
		if err != nil {
			return nil, fmt.Errorf("%s, field %s: %w", key, field, err)
		}
		marks[p] = position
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

// storedRows may run ahead of the script, which fails if another stream has written meanwhile.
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
	var partitions []mark.Partition
	var keys []string
	var marks []any
	for p, next := range moved {
		var old string
		if position, found := s.marks[p]; found {
			old = position.Text()
		}
		key, field := s.place(p)
		partitions, keys, marks = append(partitions, p), append(keys, key), append(marks, field, old, next.Text())
	}
	refused, err := writeScript.Run(ctx, s.client, keys, s.chunk.arguments(marks)...).Int()
	if err != nil {
		return fmt.Errorf("writing to Redis: %w", withoutArguments(err))
	}
	if refused > 0 {
		return errMarkMoved(partitions[refused-1])
	}
	maps.Copy(s.marks, moved)
	return nil
}

// withoutArguments keeps rows out of the log: Redis quotes the arguments of a command that it doesn't know.
func withoutArguments(err error) error {
	if redis.HasErrorPrefix(err, "unknown command") {
		return errors.New("the server has no EVAL or EVALSHA command, and Shunt needs both")
	}
	return err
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
