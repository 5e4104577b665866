package config

import (
	"net/url"
	"strings"

	"github.com/redis/go-redis/v9"
)

// RedisOptions is redis.url, parsed. Exactly one of its fields is set.
type RedisOptions struct {
	Standalone *redis.Options
	Sentinel   *redis.FailoverOptions
}

// RedisOptions parses redis.url afresh.
func (c *Config) RedisOptions() (RedisOptions, error) {
	var options RedisOptions
	u, err := url.Parse(c.Redis.Url)
	switch {
	case err != nil:
	case u.Query().Has("master_name"):
		options.Sentinel, err = redis.ParseFailoverURL(c.Redis.Url)
	default:
		options.Standalone, err = redis.ParseURL(c.Redis.Url)
	}
	if err != nil {
		// The parsers' errors quote parts of the URL, which may be parts of a password.
		return options, c.Errorf("redis.url", "expected redis://[user:password@]host:port/db, with special characters in the password percent-encoded")
	}
	return options, nil
}

// OffsetsKey names the offsets hash of a topic and group.
func (c *Config) OffsetsKey(topic, group string) string {
	return strings.NewReplacer("{topic}", topic, "{group}", group).Replace(c.Redis.OffsetsKey)
}
