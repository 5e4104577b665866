// Package redisconn connects to the pipeline's Redis, and refuses one on which the promises can't hold.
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
	"github.com/redis/go-redis/v9/logging"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/logs"
)

func init() {
	logging.Disable() // The client would print each failed dial. Callers log the errors that they handle.
}

// Commands are never sent twice: a failure ends the stream, and the next one starts from the marks.
const noRetries = -1

const writeBuffer = 256 << 10

// Open returns a client, which connects on first use.
func Open(cfg *config.Config) (*redis.Client, error) {
	options, err := cfg.RedisOptions()
	if err != nil {
		return nil, err
	}
	if o := options.Sentinel; o != nil {
		o.MaxRetries, o.DialerRetries, o.ContextTimeoutEnabled, o.WriteBufferSize = noRetries, 1, true, writeBuffer
		return explaining(redis.NewFailoverClient(o), o.TLSConfig != nil), nil
	}
	o := options.Standalone
	o.MaxRetries, o.DialerRetries, o.ContextTimeoutEnabled, o.WriteBufferSize = noRetries, 1, true, writeBuffer
	return explaining(redis.NewClient(o), o.TLSConfig != nil), nil
}

// explaining makes the client's errors name their cause.
func explaining(client *redis.Client, secured bool) *redis.Client {
	client.AddHook(explainer{secured})
	return client
}

// ErrUnsuitable marks a Redis that answers, but that Shunt must not use.
var ErrUnsuitable = errors.New("this Redis cannot keep Shunt's promises")

// Expires says whether a route of the pipeline gives its rows a ttl.
func Expires(cfg *config.Config) bool {
	return slices.ContainsFunc(cfg.Routes, func(r *routerv1.Route) bool { return r.GetRedis().GetTtl() != nil })
}

// Check asks Redis how it is set up. expires says whether the caller writes rows with a ttl.
// INFO serves where a hosted Redis forbids CONFIG.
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
	const mend = "run: redis-cli CONFIG SET maxmemory-policy noeviction"
	switch {
	case strings.HasPrefix(policy, "allkeys-"):
		return fmt.Errorf("%w: under maxmemory-policy %s it drops rows unnoticed; %s", ErrUnsuitable, policy, mend)
	case strings.HasPrefix(policy, "volatile-") && expires:
		return fmt.Errorf("%w: under maxmemory-policy %s it drops rows that have a ttl unnoticed, before the ttl ends; remove the ttl, or %s", ErrUnsuitable, policy, mend)
	}
	return nil
}

// Await waits until Redis answers or ctx ends. It fails only for an unsuitable Redis.
func Await(ctx context.Context, client *redis.Client, expires bool, log *slog.Logger) error {
	var trouble logs.RepeatedError
	for {
		err := Check(ctx, client, expires)
		if err == nil || errors.Is(err, ErrUnsuitable) {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Second):
			trouble.Warn(log, "waiting for Redis", err)
		}
	}
}
