package config

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// RedisOptions is redis.url, parsed. Exactly one of its fields is set.
type RedisOptions struct {
	Standalone *redis.Options
	Sentinel   *redis.FailoverOptions
}

// RedisOptions parses redis.url afresh, and adds the login and TLS settings.
func (c *Config) RedisOptions() (RedisOptions, error) {
	options, err := c.redisOptionsWithLogin()
	if err != nil {
		return options, err
	}
	// Even for a bare rediss://, since the URL's parser would expect the first Sentinel's name of every server.
	if _, _, tlsConfig := options.commonFields(); *tlsConfig != nil || c.Redis.Tls != nil {
		*tlsConfig, err = c.TLS("redis.tls", c.Redis.Tls)
	}
	return options, err
}

// redisOptionsWithLogin is the part of RedisOptions that reads no file.
func (c *Config) redisOptionsWithLogin() (RedisOptions, error) {
	var options RedisOptions
	u, err := url.Parse(c.Redis.Url)
	switch {
	case err != nil:
	case u.Query().Has("skip_verify"):
		return options, c.Errorf("redis.url", "certificates are always checked; in place of skip_verify, set redis.tls.ca_file or redis.tls.server_name")
	case u.Query().Has("master_name"):
		options.Sentinel, err = redis.ParseFailoverURL(c.Redis.Url)
	default:
		options.Standalone, err = redis.ParseURL(c.Redis.Url)
	}
	// An @ after the host shows a password that a bare #, ? or / cut short. Its start would be dialled, and logged.
	if err != nil || strings.Contains(u.EscapedPath()+u.RawQuery+u.EscapedFragment(), "@") {
		// The parsers' errors quote parts of the URL, which may be parts of a password.
		return options, c.Errorf("redis.url", "expected redis://[user:password@]host:port/db, with special characters in the password percent-encoded")
	}
	username, password, _ := options.commonFields()
	if *password != "" && c.Redis.Password != "" {
		return options, c.Errorf("redis.password", "redis.url has a password too; keep one of them")
	}
	*username, *password = cmp.Or(c.Redis.Username, *username), cmp.Or(c.Redis.Password, *password)
	if *username != "" && *password == "" {
		return options, c.Errorf("redis.password", "is required with a username")
	}
	return options, nil
}

// commonFields points at the settings that both kinds of options have for the Redis with the data.
func (o RedisOptions) commonFields() (username, password *string, tlsConfig **tls.Config) {
	if s := o.Sentinel; s != nil {
		return &s.Username, &s.Password, &s.TLSConfig
	}
	return &o.Standalone.Username, &o.Standalone.Password, &o.Standalone.TLSConfig
}

// RedisLocation names the server and database that redis.url leads to, without any secret.
func (c *Config) RedisLocation() string {
	options, _ := c.redisOptionsWithLogin() // Loading has checked it.
	if s := options.Sentinel; s != nil {
		return fmt.Sprintf("%s/%d (master %s)", strings.Join(slices.Sorted(slices.Values(s.SentinelAddrs)), ","), s.DB, s.MasterName)
	}
	return fmt.Sprintf("%s/%d", options.Standalone.Addr, options.Standalone.DB)
}
