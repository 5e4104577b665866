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

// transaction moves the marks of some partitions, in one step with other writes.
// An attempt calls checkAndWatchMarks first, and commit last.
type transaction struct {
	*redis.Tx
	// partitions lists the partitions whose marks move, and markKeys has the Redis key of each mark.
	partitions []mark.Partition
	markKeys   []string
	// Redis must hold oldMarks before the commit, and holds newMarks afterwards.
	oldMarks, newMarks mark.Positions
}

// transact calls attempt, and calls it again for as long as it fails with redis.TxFailedErr, which means
// that a watched key changed before the commit. If that key was a mark, the next attempt fails
// with MARK_MOVED, which ends the stream. If no mark has to move, transact does nothing.
func (s *streamWriter) transact(ctx context.Context, newMarks mark.Positions, attempt func(*transaction) error) error {
	if len(newMarks) == 0 {
		return nil
	}
	partitions := slices.Collect(maps.Keys(newMarks))
	t := &transaction{partitions: partitions, markKeys: s.markKeys(partitions), oldMarks: s.marks, newMarks: newMarks}
	err := error(redis.TxFailedErr)
	for errors.Is(err, redis.TxFailedErr) {
		err = s.client.Watch(ctx, func(tx *redis.Tx) error {
			t.Tx = tx
			err := attempt(t)
			if err != nil {
				tx.Unwatch(context.WithoutCancel(ctx)) // The connection must go back to the pool without watched keys.
			}
			return err
		})
	}
	if err == nil {
		maps.Copy(s.marks, newMarks)
	}
	return err
}

// checkAndWatchMarks is the check that stops a stale writer and detects lost data. It fails if a mark
// is not where this stream left it. The WATCH comes before the read, so any later change to a mark makes the commit fail.
//
// pipe may already hold commands of the caller, which run in the same round trip.
func (t *transaction) checkAndWatchMarks(ctx context.Context, pipe redis.Pipeliner) error {
	watch := []any{"watch"}
	for _, key := range t.markKeys {
		watch = append(watch, key)
	}
	pipe.Do(ctx, watch...)
	texts := pipe.MGet(ctx, t.markKeys...)
	if _, err := pipe.Exec(ctx); err != nil {
		return fmt.Errorf("writing to Redis: %w", err)
	}
	for i, p := range t.partitions {
		text, exists := texts.Val()[i].(string)
		if want, shouldExist := t.oldMarks[p]; exists != shouldExist || exists && text != want.Text() {
			return errMarkMoved(p)
		}
	}
	return nil
}

// commit sends one MULTI ... EXEC, with the commands that queue adds and the new marks.
func (t *transaction) commit(ctx context.Context, queue func(redis.Pipeliner)) error {
	texts := make([]string, 0, 2*len(t.markKeys))
	for i, p := range t.partitions {
		texts = append(texts, t.markKeys[i], t.newMarks[p].Text())
	}
	pipe := t.TxPipeline()
	queue(pipe)
	pipe.MSet(ctx, texts)
	if _, err := pipe.Exec(ctx); err != nil {
		return fmt.Errorf("writing to Redis: %w", err)
	}
	return nil
}

// errMarkMoved ends the stream. The next stream reads the marks again, and resumes from there.
func errMarkMoved(p mark.Partition) error {
	return rpc.Errorf(codes.Aborted, "MARK_MOVED", "Redis's mark for %s is not where this stream left it: Redis lost data, or another stream wrote", p)
}
