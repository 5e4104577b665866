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

// RedisOptions parses redis.url, and adds the login and TLS settings. Each call returns new
// options, which the caller may change.
func (c *Config) RedisOptions() (RedisOptions, error) {
	options, err := c.redisOptionsWithLogin()
	if err != nil {
		return options, err
	}
	// The TLS configuration is replaced even for a rediss:// URL without redis.tls. The URL
	// parser's own configuration would expect every server to have the first Sentinel's host name.
	if _, _, tlsConfig := options.commonFields(); *tlsConfig != nil || c.Redis.Tls != nil {
		*tlsConfig, err = c.TLS("redis.tls", c.Redis.Tls)
	}
	return options, err
}

// redisOptionsWithLogin is like RedisOptions, but does not apply redis.tls, and so reads no files.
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
	// An @ after the host means that the password has an unescaped #, ? or /. The parser then takes
	// the text before that character for the address, so part of the password would be dialled and
	// logged.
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

// commonFields returns pointers to the settings that both kinds of options have. The username and
// password are those of the Redis server that holds the data, not those of the Sentinels.
func (o RedisOptions) commonFields() (username, password *string, tlsConfig **tls.Config) {
	if s := o.Sentinel; s != nil {
		return &s.Username, &s.Password, &s.TLSConfig
	}
	return &o.Standalone.Username, &o.Standalone.Password, &o.Standalone.TLSConfig
}

// RedisLocation describes the server and database of redis.url. The text holds no secret.
func (c *Config) RedisLocation() string {
	options, _ := c.redisOptionsWithLogin() // Parse has already checked the URL.
	if s := options.Sentinel; s != nil {
		return fmt.Sprintf("%s/%d (master %s)", strings.Join(slices.Sorted(slices.Values(s.SentinelAddrs)), ","), s.DB, s.MasterName)
	}
	return fmt.Sprintf("%s/%d", options.Standalone.Addr, options.Standalone.DB)
}
