package redissink

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/redis/go-redis/v9"
	"google.golang.org/grpc/codes"

	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

// transaction is one attempt to move some marks, with whatever is written beside them.
type transaction struct {
	*redis.Tx
	// Each partition's mark, under its key, moves from marks to moved.
	partitions   []mark.Partition
	keys         []string
	marks, moved mark.Positions
}

// transact calls attempt until no watched key has changed before its commit. If a mark has, the next attempt fails for good.
func (s *streamWriter) transact(ctx context.Context, moved mark.Positions, attempt func(*transaction) error) error {
	if len(moved) == 0 {
		return nil
	}
	partitions := slices.Collect(maps.Keys(moved))
	t := &transaction{partitions: partitions, keys: s.markKeys(partitions), marks: s.marks, moved: moved}
	err := error(redis.TxFailedErr)
	for errors.Is(err, redis.TxFailedErr) {
		err = s.client.Watch(ctx, func(tx *redis.Tx) error {
			t.Tx = tx
			err := attempt(t)
			if err != nil {
				tx.Unwatch(context.WithoutCancel(ctx)) // The connection goes back to the pool.
			}
			return err
		})
	}
	if err == nil {
		maps.Copy(s.marks, moved)
	}
	return err
}

// watch runs a pipeline, with commands added. It fails if a mark is not where
// this stream left it, and makes the commit fail if a mark changes later.
func (t *transaction) watch(ctx context.Context, pipe redis.Pipeliner) error {
	watch := []any{"watch"}
	for _, key := range t.keys {
		watch = append(watch, key)
	}
	pipe.Do(ctx, watch...)
	texts := pipe.MGet(ctx, t.keys...)
	if _, err := pipe.Exec(ctx); err != nil {
		return fmt.Errorf("writing to Redis: %w", err)
	}
	for i, p := range t.partitions {
		text, stored := texts.Val()[i].(string)
		if want, marked := t.marks[p]; stored != marked || stored && text != want.Text() {
			return errMarkMoved(p)
		}
	}
	return nil
}

// commit moves the marks, in one step with the commands that queue adds.
func (t *transaction) commit(ctx context.Context, queue func(redis.Pipeliner)) error {
	texts := make([]string, 0, 2*len(t.keys))
	for i, p := range t.partitions {
		texts = append(texts, t.keys[i], t.moved[p].Text())
	}
	pipe := t.TxPipeline()
	queue(pipe)
	pipe.MSet(ctx, texts)
	if _, err := pipe.Exec(ctx); err != nil {
		return fmt.Errorf("writing to Redis: %w", err)
	}
	return nil
}

func errMarkMoved(p mark.Partition) error {
	return rpc.Errorf(codes.Aborted, "MARK_MOVED", "Redis's mark for %s is not where this stream left it: Redis lost data, or another stream wrote", p)
}
