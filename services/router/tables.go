package router

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
	"google.golang.org/grpc/codes"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/internal/statecopy"
)

const (
	maxSetsPerPage   = 100
	maxTablesPerCall = 10_000
	maxTableBytes    = 1024
)

// Redis deletes a set with its last member, and a missing set holds the flow.
// So an empty one keeps the empty string, which is no table's name.
var editSet = redis.NewScript(`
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

func (s *server) ListTables(ctx context.Context, request *routerv1.ListTablesRequest) (*routerv1.ListTablesResponse, error) {
	if request.PageSize < 0 {
		return nil, rpc.Invalidf("page_size is negative")
	}
	names := slices.Sorted(slices.Values(s.routes.plan().Sets()))
	if request.Set != "" {
		if err := s.checkSet(request.Set); err != nil {
			return nil, err
		}
		names = []string{request.Set}
	}
	first, _ := slices.BinarySearch(names, request.PageToken)
	names = names[first:]
	response := &routerv1.ListTablesResponse{}
	if size := min(cmp.Or(int(request.PageSize), maxSetsPerPage), maxSetsPerPage); len(names) > size {
		names, response.NextPageToken = names[:size], names[size]
	}
	for _, name := range names {
		set, err := s.readSet(ctx, name)
		if err != nil {
			return nil, err
		}
		response.Sets = append(response.Sets, set)
	}
	return response, nil
}

func (s *server) AddTables(ctx context.Context, request *routerv1.AddTablesRequest) (*routerv1.AddTablesResponse, error) {
	set, added, err := s.editSet(ctx, "SADD", request.Set, request.Tables)
	return &routerv1.AddTablesResponse{Set: set, Added: added}, err
}

func (s *server) RemoveTables(ctx context.Context, request *routerv1.RemoveTablesRequest) (*routerv1.RemoveTablesResponse, error) {
	if len(request.Tables) == 0 {
		return nil, rpc.Invalidf("tables is required")
	}
	set, removed, err := s.editSet(ctx, "SREM", request.Set, request.Tables)
	return &routerv1.RemoveTablesResponse{Set: set, Removed: removed}, err
}

// checkSet keeps these calls to the sets that routes use, so that they can't reach other keys.
func (s *server) checkSet(name string) error {
	switch sets := s.routes.plan().Sets(); {
	case name == "":
		return rpc.Invalidf("set is required")
	case !slices.Contains(sets, name):
		return rpc.Errorf(codes.NotFound, "UNKNOWN_TABLE_SET", "no route has tables_from: %.100q; the sets in use are: %s", name, cmp.Or(strings.Join(sets, ", "), "none"))
	}
	return nil
}

func (s *server) editSet(ctx context.Context, command, name string, tables []string) (*routerv1.TableSet, uint32, error) {
	if err := s.checkSet(name); err != nil {
		return nil, 0, err
	}
	if len(tables) > maxTablesPerCall || slices.ContainsFunc(tables, func(table string) bool { return table == "" || len(table) > maxTableBytes }) {
		return nil, 0, rpc.Invalidf("expected at most %d tables, with names of 1 to %d bytes", maxTablesPerCall, maxTableBytes)
	}
	// What Redis has lost comes back first, or it would later undo a removal.
	state, err := s.copier.Sync(ctx)
	if err == nil && command == "SADD" && len(state[name]) == 0 {
		// The set has been deleted. Without its former tables the flow would go on, and drop their rows.
		var former statecopy.Content
		former, err = s.copier.Former(ctx, name)
		tables = slices.AppendSeq(slices.Clone(tables), maps.Keys(former))
	}
	if err != nil {
		return nil, 0, rpc.Status(err)
	}
	args := []any{command}
	for _, table := range tables {
		args = append(args, table)
	}
	reply, err := editSet.Run(ctx, s.redis, []string{name}, args...).Slice()
	if err != nil {
		return nil, 0, rpc.Status(fmt.Errorf("changing the set %s in Redis: %w", name, err))
	}
	kind, changed := reply[0].(string), uint32(reply[1].(int64))
	if kind != "set" {
		return nil, 0, notASet(name, kind)
	}
	s.log.Info("table set changed", "set", name, "command", command, "changed", changed)
	if _, err := s.copier.Sync(ctx); err != nil {
		return nil, 0, rpc.Status(fmt.Errorf("the change is stored in Redis, but not yet copied to Kafka: %w", err))
	}
	set, err := s.readSet(ctx, name)
	return set, changed, err
}

func (s *server) readSet(ctx context.Context, name string) (*routerv1.TableSet, error) {
	members, err := s.redis.SMembers(ctx, name).Result()
	if redis.HasErrorPrefix(err, "WRONGTYPE") {
		return nil, notASet(name, s.redis.Type(ctx, name).Val())
	}
	if err != nil {
		return nil, rpc.Status(fmt.Errorf("reading the set %s from Redis: %w", name, err))
	}
	set := &routerv1.TableSet{Name: name, Routes: s.routes.plan().RoutesOf(name), Missing: len(members) == 0}
	for _, member := range members {
		if member != "" {
			set.Tables = append(set.Tables, strings.ToValidUTF8(member, "\uFFFD"))
		}
	}
	slices.Sort(set.Tables)
	return set, nil
}
