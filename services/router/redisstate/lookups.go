package redisstate

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/shunt-cdc/shunt/services/internal/logs"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// lookUpRows returns the value of each key, or nil for a key that has no value.
func (c *Client) lookUpRows(ctx context.Context, keys []string) ([][]byte, error) {
	values, err := c.redis.MGet(ctx, keys...).Result()
	if err != nil {
		return nil, fmt.Errorf("looking up rows in Redis: %w", err)
	}
	rows := make([][]byte, len(keys))
	for i, value := range values {
		if row, found := value.(string); found {
			rows[i] = []byte(row)
		}
	}
	return rows, nil
}

// A lookup writer is another consumer group whose pipeline writes rows that a
// lookup of this pipeline reads. After a loss of Redis, the lookup would miss
// those rows until the writer has rebuilt them, so this pipeline must wait.
//
// The owners of keys show which groups are writers, but the same loss removes
// the owners too. So the router records the writers beforehand, in a hash that
// has a copy in Kafka.

// writersInterval is how often the router looks for new lookup writers.
const writersInterval = 2 * time.Second

// FollowLookupWriters records new lookup writers until ctx ends.
func (c *Client) FollowLookupWriters(ctx context.Context, currentPlan func() *route.Plan) {
	var failures logs.RepeatedError
	for tick := time.Tick(writersInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		if err := c.recordLookupWriters(ctx, currentPlan()); err == nil {
			failures.End(c.log, "listing the writers of looked-up rows again")
		} else if ctx.Err() == nil {
			failures.Warn(c.log, "cannot list the writers of looked-up rows, retrying", err)
		}
	}
}

// recordLookupWriters adds each group that owns keys which a lookup may read to this group's hash of writers.
func (c *Client) recordLookupWriters(ctx context.Context, plan *route.Plan) error {
	if !plan.HasLookups() {
		return nil
	}
	groups, err := c.redis.SMembers(ctx, rediskey.Groups).Result()
	if err != nil {
		return fmt.Errorf("reading the groups from Redis: %w", err)
	}
	for _, group := range groups {
		if group == c.group {
			continue
		}
		owners, err := c.redis.HGetAll(ctx, rediskey.Owners(group)).Result()
		if err == nil && slices.ContainsFunc(slices.Collect(maps.Keys(owners)), plan.MayLookUp) {
			err = c.redis.HSet(ctx, rediskey.Writers(c.group), group, "").Err()
		}
		if err != nil {
			return fmt.Errorf("noting in Redis which rows group %s writes: %w", group, err)
		}
	}
	return nil
}

// LookupWritersToAwait returns the lookup writers that the ingest must wait for.
// It leaves out a writer that itself waits for this group, because the two would wait for each other forever.
func (c *Client) LookupWritersToAwait(ctx context.Context, plan *route.Plan) ([]string, error) {
	if !plan.HasLookups() {
		return nil, nil
	}
	if err := c.recordLookupWriters(ctx, plan); err != nil {
		return nil, err
	}
	if _, err := c.copier.Sync(ctx); err != nil {
		return nil, err
	}
	writersOf := map[string][]string{}
	for unread := []string{c.group}; len(unread) > 0; unread = unread[1:] {
		if _, read := writersOf[unread[0]]; read {
			continue
		}
		listed, err := c.redis.HGetAll(ctx, rediskey.Writers(unread[0])).Result()
		if err != nil {
			return nil, fmt.Errorf("reading the writers of looked-up rows from Redis: %w", err)
		}
		writersOf[unread[0]] = slices.Sorted(maps.Keys(listed))
		unread = append(unread, writersOf[unread[0]]...)
	}
	return slices.DeleteFunc(slices.Clone(writersOf[c.group]), func(writer string) bool { return waitsFor(writersOf, writer, c.group) }), nil
}

// waitsFor says whether the group `from` waits for the group `to`, directly or through other lookup writers.
func waitsFor(writersOf map[string][]string, from, to string) bool {
	reached := []string{from}
	for i := 0; i < len(reached); i++ {
		for _, writer := range writersOf[reached[i]] {
			if !slices.Contains(reached, writer) {
				reached = append(reached, writer)
			}
		}
	}
	return slices.Contains(reached, to)
}
