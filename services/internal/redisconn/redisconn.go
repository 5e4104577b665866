// Package redisconn connects to the pipeline's Redis. It also checks that the server's settings
// allow Shunt's guarantees.
package redisconn

import (
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/shunt-cdc/shunt/services/internal/config"
)

func init() {
	logging.Disable() // The client would print each failed dial. Callers log the errors that they handle.
}

// noRetries turns off the client's retries, so a command is never sent twice. A failure ends the
// stream, and the next stream resumes from the marks.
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
		return withExplainHook(redis.NewFailoverClient(o), o.TLSConfig != nil), nil
	}
	o := options.Standalone
	o.MaxRetries, o.DialerRetries, o.ContextTimeoutEnabled, o.WriteBufferSize = noRetries, 1, true, writeBuffer
	return withExplainHook(redis.NewClient(o), o.TLSConfig != nil), nil
}

// withExplainHook makes the client's errors name their cause.
func withExplainHook(client *redis.Client, usesTLS bool) *redis.Client {
	client.AddHook(explainHook{usesTLS})
	return client
}
