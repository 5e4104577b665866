package router

import (
	"testing"

	"google.golang.org/grpc/codes"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
)

func TestRemovingTheLastTableKeepsTheFlow(t *testing.T) {
	f := startRouter(t, true, `{name: a, tables_from: S, kafka: {topic: out}}, {name: b, tables_from: T, tables: [x], kafka: {topic: out}}`)
	remove := &routerv1.RemoveTablesRequest{Set: "S", Tables: []string{"t", "u"}}
	_, err := f.RemoveTables(t.Context(), remove)
	expectStatus(t, err, codes.FailedPrecondition, "TABLE_SET_MISSING")
	_, err = f.AddTables(t.Context(), &routerv1.AddTablesRequest{Set: "offsets:in:p", Tables: []string{"t"}})
	expectStatus(t, err, codes.NotFound, "UNKNOWN_TABLE_SET")
	_, err = f.AddTables(t.Context(), &routerv1.AddTablesRequest{Set: "S", Tables: []string{"t"}})
	check(t, err)
	check(t, f.sendOnNewStream(f.newFetch("d", 1)))
	removed, err := f.RemoveTables(t.Context(), remove)
	check(t, err)
	check(t, f.sendOnNewStream(f.newFetch("d", 1)))
	if len(f.published) != 1 || removed.Removed != 1 || len(removed.Set.Tables) != 0 || removed.Set.Missing {
		t.Errorf("%d writes, and %v", len(f.published), removed)
	}
	first, err := f.ListTables(t.Context(), &routerv1.ListTablesRequest{PageSize: 1})
	check(t, err)
	second, err := f.ListTables(t.Context(), &routerv1.ListTablesRequest{PageToken: first.NextPageToken})
	check(t, err)
	if len(first.Sets) != 1 || len(second.Sets) != 1 || !second.Sets[0].Missing || second.Sets[0].Routes[0] != "b" {
		t.Errorf("pages are %v and %v", first, second)
	}
}
