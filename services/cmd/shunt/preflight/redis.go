package preflight

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/shunt-cdc/shunt/services/internal/redisconn"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
)

func (c *checker) redisAnswers(ctx context.Context) (string, error) {
	if err := c.redis.Ping(ctx).Err(); err != nil {
		return "", fmt.Errorf("reaching Redis: %w", err)
	}
	return "it answers", nil
}

func (c *checker) redisKeepsRows(ctx context.Context) (string, error) {
	if err := redisconn.Check(ctx, c.redis, redisconn.Expires(c.Config)); err != nil {
		return "", err
	}
	info := c.redis.InfoMap(ctx)
	if info.Item("Replication", "role") == "slave" {
		return "", errors.New("this Redis is a replica; point redis.url at its master")
	}
	return "it evicts no row unasked", info.Err()
}

// mayRun asks about a command without running it. It answers -1 before Redis 7.
var mayRun = redis.NewScript(`
for name, ask in pairs(redis) do
  if name == 'acl_check_cmd' then return ask(unpack(ARGV)) and 1 or 0 end
end
return -1`)

func (c *checker) redisAllows(ctx context.Context) (string, error) {
	const own = rediskey.PermissionCheck
	needed := [][]string{{"WATCH", own}, {"MGET", own}, {"MSET", own, "0"}, {"SET", own, "0"}, {"HSET", own, "0", "0"}, {"SADD", own, "0"}, {"XADD", own, "*", "0", "0"}}
	for _, topic := range c.sources.Names() {
		key := rediskey.Offsets(c.Config, topic, c.Config.Kafka.Group)
		needed = append(needed, []string{"HGETALL", key}, []string{"HSET", key, "0", "0"})
	}
	for _, route := range c.Config.Routes {
		if key := route.GetRedis().GetKey(); key != "" {
			needed = append(needed, []string{"MSET", key, "0"}, []string{"DEL", key})
		}
	}
	for _, command := range needed {
		switch allowed, err := mayRun.Run(ctx, c.redis, nil, command).Int(); {
		case err != nil:
			return "", fmt.Errorf("running a script: %w", err)
		case allowed < 0:
			c.report(Note, "may run scripts; only Redis 7 and later can tell about the keys")
			return "", nil
		case allowed == 0:
			c.report(Fail, "no permission to %s", strings.Join(command[:2], " "))
		}
	}
	return "may run scripts, and write the offsets and the routes' keys", nil
}

func (c *checker) setsExist(ctx context.Context) (string, error) {
	var sets []string
	for _, route := range c.Config.Routes {
		if route.TablesFrom != "" && !slices.Contains(sets, route.TablesFrom) {
			sets = append(sets, route.TablesFrom)
		}
	}
	for _, set := range sets {
		if tables, err := c.redis.SMembers(ctx, set).Result(); err != nil {
			c.report(Fail, "reading set %s: %v", set, err)
		} else if len(tables) == 0 {
			c.report(Fail, "Redis has no set %s, which would hold the flow; run: redis-cli SADD %s TABLE...", set, set)
		} else {
			c.report(OK, "found %s", set)
		}
	}
	return "", nil
}
