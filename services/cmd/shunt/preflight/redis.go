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

func (c *checker) checkRedisReachable(ctx context.Context) (string, error) {
	if err := c.redis.Ping(ctx).Err(); err != nil {
		return "", fmt.Errorf("reaching Redis: %w", err)
	}
	return "it answers", nil
}

// checkRedisSettings checks that Redis is not a cluster or a replica, and that its eviction policy keeps
// Shunt's rows.
func (c *checker) checkRedisSettings(ctx context.Context) (string, error) {
	if err := redisconn.Check(ctx, c.redis, redisconn.HasTTLRoutes(c.Config)); err != nil {
		return "", err
	}
	info := c.redis.InfoMap(ctx)
	if info.Item("Replication", "role") == "slave" {
		return "", errors.New("this Redis is a replica; point redis.url at its master")
	}
	return "it evicts no row unasked", info.Err()
}

// aclCheckScript checks whether the user may run the command in ARGV, without running the command. It returns
// 1 if the command is allowed and 0 if not. It returns -1 before Redis 7, which has no acl_check_cmd.
var aclCheckScript = redis.NewScript(`
for name, check in pairs(redis) do
  if name == 'acl_check_cmd' then return check(unpack(ARGV)) and 1 or 0 end
end
return -1`)

// checkRedisPermissions checks a sample of the commands that Shunt runs on its own keys, on the offsets hashes
// and on the routes' keys.
func (c *checker) checkRedisPermissions(ctx context.Context) (string, error) {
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
		switch allowed, err := aclCheckScript.Run(ctx, c.redis, nil, command).Int(); {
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

// checkTableSets checks that each set that a route names in tables_from exists.
func (c *checker) checkTableSets(ctx context.Context) (string, error) {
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
