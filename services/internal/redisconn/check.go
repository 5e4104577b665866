package redisconn

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/logs"
)

// ErrUnsuitable is wrapped by the error for a Redis that responds, but whose settings Shunt cannot
// work with.
var ErrUnsuitable = errors.New("this Redis cannot keep Shunt's promises")

// HasTTLRoutes says whether a route of the pipeline gives its rows a ttl.
func HasTTLRoutes(cfg *config.Config) bool {
	return slices.ContainsFunc(cfg.Routes, func(r *routerv1.Route) bool { return r.GetRedis().GetTtl() != nil })
}

// Check returns an ErrUnsuitable error for a Redis Cluster, and for a Redis that may evict rows.
// expires says whether the caller writes rows with a ttl. Check uses INFO, because a hosted Redis
// may forbid CONFIG.
func Check(ctx context.Context, client *redis.Client, expires bool) error {
	info := client.InfoMap(ctx)
	if err := info.Err(); err != nil {
		return fmt.Errorf("asking Redis for its settings: %w", err)
	}
	if info.Item("Cluster", "cluster_enabled") == "1" {
		return fmt.Errorf("%w: it is a Redis Cluster, where rows and their mark can't be written in one step; use a standalone Redis or Sentinel", ErrUnsuitable)
	}
	return checkEviction(info.Item("Memory", "maxmemory_policy"), expires)
}

// checkEviction refuses a maxmemory-policy that may evict rows. The volatile policies evict only keys with a ttl.
func checkEviction(policy string, expires bool) error {
	const fix = "run: redis-cli CONFIG SET maxmemory-policy noeviction"
	switch {
	case strings.HasPrefix(policy, "allkeys-"):
		return fmt.Errorf("%w: under maxmemory-policy %s it drops rows unnoticed; %s", ErrUnsuitable, policy, fix)
	case strings.HasPrefix(policy, "volatile-") && expires:
		return fmt.Errorf("%w: under maxmemory-policy %s it drops rows that have a ttl unnoticed, before the ttl ends; remove the ttl, or %s", ErrUnsuitable, policy, fix)
	}
	return nil
}

// WaitUntilReady repeats Check until Redis responds or ctx ends. It returns an error only for an unsuitable
// Redis.
func WaitUntilReady(ctx context.Context, client *redis.Client, expires bool, log *slog.Logger) error {
	var failures logs.RepeatedError
	for {
		err := Check(ctx, client, expires)
		if err == nil || errors.Is(err, ErrUnsuitable) {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Second):
			failures.Warn(log, "waiting for Redis", err)
		}
	}
}
