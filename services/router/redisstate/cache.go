package redisstate

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/shunt-cdc/shunt/services/router/route"
)

// cacheLifetime is short, because the records may come from a pipe that stays open while someone changes a table set.
const cacheLifetime = time.Second

// CachedDryRun is the route.State for explaining many records without a running
// router. It writes nothing. It caches the table sets and the owners, so that
// Redis is not asked about the same table for each line of a file.
type CachedDryRun struct {
	*dryRunState
	clearedAt    time.Time
	cachedSets   map[string][][]bool
	cachedOwners map[string][]string
}

// NewCachedDryRun returns a CachedDryRun. setOverrides are used instead of the
// table sets of the same names in Redis. If onAssume is not nil, a failed read of
// Redis is replaced by an assumption, and onAssume is called once for each assumption.
func NewCachedDryRun(client *redis.Client, group string, setOverrides map[string][]string, onAssume func(assumption string, cause error)) *CachedDryRun {
	s := (&Client{redis: client, group: group}).newDryRunState()
	s.setOverrides, s.onAssume = setOverrides, onAssume
	return &CachedDryRun{dryRunState: s}
}

// ExpireCache empties the cache if it is older than cacheLifetime. Call it before each record, including the first.
func (s *CachedDryRun) ExpireCache(now time.Time) {
	if now.Sub(s.clearedAt) > cacheLifetime {
		s.clearedAt, s.cachedSets, s.cachedOwners = now, map[string][][]bool{}, map[string][]string{}
	}
}

// SetMembers implements route.State.
func (s *CachedDryRun) SetMembers(ctx context.Context, queries []route.SetQuery) ([][]bool, error) {
	return getOrLoad(s.cachedSets, queries, func() ([][]bool, error) { return s.dryRunState.SetMembers(ctx, queries) })
}

// ClaimOwners implements route.State.
func (s *CachedDryRun) ClaimOwners(ctx context.Context, claims []route.OwnerClaim) ([]string, error) {
	owners, err := getOrLoad(s.cachedOwners, claims, func() ([]string, error) { return s.dryRunState.ClaimOwners(ctx, claims) })
	for i := range owners {
		owners[i] = s.owners[claims[i].Pattern] // Another record may have claimed keys that were free when the result was cached.
	}
	return owners, err
}

// getOrLoad returns the cached result of a query, or calls load and caches its result. Errors are not cached.
func getOrLoad[Result any](cache map[string]Result, query any, load func() (Result, error)) (_ Result, err error) {
	key := fmt.Sprintf("%q", query)
	result, cached := cache[key]
	if !cached {
		if result, err = load(); err == nil {
			cache[key] = result
		}
	}
	return result, err
}
