package router

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/shunt-cdc/shunt/services/internal/logs"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
)

// A writer is another group whose pipeline writes rows that a lookup reads. After a
// loss of Redis, a lookup would miss those rows until the writer has rebuilt them.
// The loss also takes the owners of keys, which tell who the writers are. So the
// router lists the writers beforehand, in a hash that has a copy in Kafka.

// writersInterval is how soon the router lists a new writer.
const writersInterval = 2 * time.Second

// followWriters keeps the list of writers up to date until ctx ends.
func (s *server) followWriters(ctx context.Context) {
	var trouble logs.RepeatedError
	for tick := time.Tick(writersInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		if err := s.listWriters(ctx); err == nil {
			trouble.End(s.log, "listing the writers of looked-up rows again")
		} else if ctx.Err() == nil {
			trouble.Warn(s.log, "cannot list the writers of looked-up rows, retrying", err)
		}
	}
}

// listWriters adds the groups that own keys which a lookup may read.
func (s *server) listWriters(ctx context.Context) error {
	plan, own := s.routes.plan(), s.cfg.Kafka.Group
	if !plan.HasLookups() {
		return nil
	}
	groups, err := s.redis.SMembers(ctx, rediskey.Groups).Result()
	if err != nil {
		return fmt.Errorf("reading the groups from Redis: %w", err)
	}
	for _, group := range groups {
		if group == own {
			continue
		}
		owners, err := s.redis.HGetAll(ctx, rediskey.Owners(group)).Result()
		if err == nil && slices.ContainsFunc(slices.Collect(maps.Keys(owners)), plan.MayLookUp) {
			err = s.redis.HSet(ctx, rediskey.Writers(own), group, "").Err()
		}
		if err != nil {
			return fmt.Errorf("noting in Redis which rows group %s writes: %w", group, err)
		}
	}
	return nil
}

// writersToAwait returns the writers, without those that wait for this group in turn.
func (s *server) writersToAwait(ctx context.Context) ([]string, error) {
	if !s.routes.plan().HasLookups() {
		return nil, nil
	}
	if err := s.listWriters(ctx); err != nil {
		return nil, err
	}
	if _, err := s.copier.Sync(ctx); err != nil {
		return nil, err
	}
	own, writersOf := s.cfg.Kafka.Group, map[string][]string{}
	for unread := []string{own}; len(unread) > 0; unread = unread[1:] {
		if _, read := writersOf[unread[0]]; read {
			continue
		}
		listed, err := s.redis.HGetAll(ctx, rediskey.Writers(unread[0])).Result()
		if err != nil {
			return nil, fmt.Errorf("reading the writers of looked-up rows from Redis: %w", err)
		}
		writersOf[unread[0]] = slices.Sorted(maps.Keys(listed))
		unread = append(unread, writersOf[unread[0]]...)
	}
	return slices.DeleteFunc(slices.Clone(writersOf[own]), func(writer string) bool { return waitsFor(writersOf, writer, own) }), nil
}

// waitsFor says whether a chain of writers leads from one group to another.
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
