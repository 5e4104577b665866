package router

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/router/redisstate"
)

const (
	maxSetsPerPage    = 100
	maxTablesPerCall  = 10_000
	maxTableNameBytes = 1024
)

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
	set, added, err := s.editSet(ctx, redisstate.AddTables, request.Set, request.Tables)
	return &routerv1.AddTablesResponse{Set: set, Added: added}, err
}

func (s *server) RemoveTables(ctx context.Context, request *routerv1.RemoveTablesRequest) (*routerv1.RemoveTablesResponse, error) {
	if len(request.Tables) == 0 {
		return nil, rpc.Invalidf("tables is required")
	}
	set, removed, err := s.editSet(ctx, redisstate.RemoveTables, request.Set, request.Tables)
	return &routerv1.RemoveTablesResponse{Set: set, Removed: removed}, err
}

// checkSet refuses a set that no route uses, so that these RPCs cannot read or change other Redis keys.
func (s *server) checkSet(name string) error {
	switch sets := s.routes.plan().Sets(); {
	case name == "":
		return rpc.Invalidf("set is required")
	case !slices.Contains(sets, name):
		return rpc.Errorf(codes.NotFound, "UNKNOWN_TABLE_SET", "no route has tables_from: %.100q; the sets in use are: %s", name, cmp.Or(strings.Join(sets, ", "), "none"))
	}
	return nil
}

// editSet returns the set after the edit, and how many tables were added or removed.
func (s *server) editSet(ctx context.Context, edit redisstate.SetEdit, name string, tables []string) (*routerv1.TableSet, uint32, error) {
	if err := s.checkSet(name); err != nil {
		return nil, 0, err
	}
	if len(tables) > maxTablesPerCall || slices.ContainsFunc(tables, func(table string) bool { return table == "" || len(table) > maxTableNameBytes }) {
		return nil, 0, rpc.Invalidf("expected at most %d tables, with names of 1 to %d bytes", maxTablesPerCall, maxTableNameBytes)
	}
	changed, err := s.state.EditSet(ctx, edit, name, tables)
	if err != nil {
		return nil, 0, rpc.Status(err)
	}
	set, err := s.readSet(ctx, name)
	return set, changed, err
}

func (s *server) readSet(ctx context.Context, name string) (*routerv1.TableSet, error) {
	tables, missing, err := s.state.Tables(ctx, name)
	if err != nil {
		return nil, rpc.Status(err)
	}
	return &routerv1.TableSet{Name: name, Routes: s.routes.plan().RoutesOf(name), Tables: tables, Missing: missing}, nil
}
