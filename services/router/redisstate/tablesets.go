package redisstate

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
	"google.golang.org/grpc/codes"

	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/internal/statecopy"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// setMembers says, for each query, which of its tables are in its set.
//
// Redis may have lost a part of a set. So if Redis's response differs from the
// copy in Kafka, the copier first restores or copies the difference, and the
// sets are read again.
func (c *Client) setMembers(ctx context.Context, queries []route.SetQuery) ([][]bool, error) {
	members, err := c.readMembers(ctx, queries)
	if c.copier == nil || err == nil && membersMatchCopy(c.copier.Last(), queries, members) {
		return members, err
	}
	if _, err := c.copier.Sync(ctx); err != nil {
		return nil, err
	}
	return c.readMembers(ctx, queries)
}

// membersMatchCopy says whether each queried set has a copy, and the copy gives the same result for each table.
func membersMatchCopy(copied statecopy.State, queries []route.SetQuery, members [][]bool) bool {
	for i, q := range queries {
		for j, table := range q.Tables {
			if _, inCopy := copied[q.Set][table]; inCopy != members[i][j] || len(copied[q.Set]) == 0 {
				return false
			}
		}
	}
	return true
}

func (c *Client) readMembers(ctx context.Context, queries []route.SetQuery) ([][]bool, error) {
	keyTypes := make([]*redis.StatusCmd, len(queries))
	replies := make([]*redis.BoolSliceCmd, len(queries))
	// The commands share a transaction. Otherwise a wipe of Redis between two of them would look like an empty set.
	_, err := c.redis.TxPipelined(ctx, func(tx redis.Pipeliner) error {
		for i, q := range queries {
			tables := make([]any, len(q.Tables))
			for j := range q.Tables {
				tables[j] = &q.Tables[j]
			}
			keyTypes[i], replies[i] = tx.Type(ctx, q.Set), tx.SMIsMember(ctx, q.Set, tables...)
		}
		return nil
	})
	members := make([][]bool, len(queries))
	for i, q := range queries {
		if keyType, err := keyTypes[i].Result(); err == nil && keyType != "" && keyType != "set" {
			return nil, errNotASet(q.Set, keyType)
		}
		members[i] = replies[i].Val()
	}
	if err != nil {
		return nil, fmt.Errorf("reading the table sets from Redis: %w", err)
	}
	return members, nil
}

// errNotASet returns the error for a tables_from key that has the given Redis type. A missing key has the type "none".
func errNotASet(key, keyType string) error {
	if keyType == "none" {
		return rpc.Errorf(codes.FailedPrecondition, "TABLE_SET_MISSING",
			"the table set %[1]s does not exist in Redis, and going on would drop its tables' rows; run: shunt tables add %[1]s TABLE...", route.ShellQuote(key))
	}
	return rpc.Errorf(codes.FailedPrecondition, "TABLE_SET_WRONG_TYPE", "the Redis key %s is a %s, and tables_from needs a set", route.ShellQuote(key), keyType)
}

// Tables returns the tables of a set, sorted. A set that is missing from Redis differs from an empty set.
func (c *Client) Tables(ctx context.Context, set string) (tables []string, missing bool, _ error) {
	members, err := c.redis.SMembers(ctx, set).Result()
	if redis.HasErrorPrefix(err, "WRONGTYPE") {
		return nil, false, errNotASet(set, c.redis.Type(ctx, set).Val())
	}
	if err != nil {
		return nil, false, fmt.Errorf("reading the set %s from Redis: %w", set, err)
	}
	for _, member := range members {
		if member != "" { // See editSetScript.
			tables = append(tables, strings.ToValidUTF8(member, "\uFFFD"))
		}
	}
	slices.Sort(tables)
	return tables, len(members) == 0, nil
}

// SetEdit is a way to change a table set. Its value is the Redis command.
type SetEdit string

// AddTables creates a set that is missing. RemoveTables fails for such a set.
const (
	AddTables    SetEdit = "SADD"
	RemoveTables SetEdit = "SREM"
)

// editSetScript runs a SetEdit, and returns the key's type and the number of tables that were added or removed.
//
// Redis deletes a set together with its last member, and a missing set holds the
// flow. So a set without tables contains the empty string, which is no table's name.
var editSetScript = redis.NewScript(`
local set, command = KEYS[1], ARGV[1]
local kind = redis.call('TYPE', set).ok
if kind ~= 'set' and (kind ~= 'none' or command == 'SREM') then
  return {kind, 0}
end
redis.call('SADD', set, '')
local changed = 0
for i = 2, #ARGV do
  changed = changed + redis.call(command, set, ARGV[i])
end
if redis.call('SCARD', set) > 1 then
  redis.call('SREM', set, '')
end
return {'set', changed}`)

// EditSet changes a table set in Redis and in its copy in Kafka. It returns how many tables were added or removed.
func (c *Client) EditSet(ctx context.Context, edit SetEdit, set string, tables []string) (changed uint32, _ error) {
	// Tables that Redis has lost are restored first. A later restore would undo their removal.
	copied, err := c.copier.Sync(ctx)
	if err == nil && edit == AddTables && len(copied[set]) == 0 {
		// If someone has deleted the set, its former tables are added too. Without
		// them the flow would go on, and would drop the rows of those tables.
		var former statecopy.Content
		former, err = c.copier.LastCopied(ctx, set)
		tables = slices.AppendSeq(slices.Clone(tables), maps.Keys(former))
	}
	if err != nil {
		return 0, err
	}
	command := string(edit)
	args := []any{command}
	for _, table := range tables {
		args = append(args, table)
	}
	reply, err := editSetScript.Run(ctx, c.redis, []string{set}, args...).Slice()
	if err != nil {
		return 0, fmt.Errorf("changing the set %s in Redis: %w", set, err)
	}
	keyType, changed := reply[0].(string), uint32(reply[1].(int64))
	if keyType != "set" {
		return 0, errNotASet(set, keyType)
	}
	c.log.Info("table set changed", "set", set, "command", command, "changed", changed)
	if _, err := c.copier.Sync(ctx); err != nil {
		return 0, fmt.Errorf("the change is stored in Redis, but not yet copied to Kafka: %w", err)
	}
	return changed, nil
}
