package route

import (
	"context"
)

// membership caches whether a table is in a tables_from set. Until the first query, the table counts as no member.
type membership struct {
	// set is an index into Plan.sets.
	set      int
	table    string
	isMember bool
	// fetchNumber is the Splitter's fetchNumber at the last query.
	fetchNumber uint64
}

// refreshMemberships queries the table sets for the tables of the last pass.
// changed says that the pass used a wrong membership, and must be repeated.
func (s *Splitter) refreshMemberships(ctx context.Context, state State) (changed bool, err error) {
	var queries []SetQuery
	var queried [][]*membership
	for set, memberships := range s.pass.memberships {
		if len(memberships) == 0 {
			continue
		}
		query := SetQuery{s.plan.sets[set], make([]string, len(memberships))}
		for i, m := range memberships {
			query.Tables[i] = m.table
		}
		queries, queried = append(queries, query), append(queried, memberships)
	}
	if len(queries) == 0 {
		return false, nil
	}
	responses, err := state.SetMembers(ctx, queries)
	if err != nil {
		return false, err
	}
	for i, memberships := range queried {
		for j, m := range memberships {
			changed = changed || m.isMember != responses[i][j]
			m.isMember, m.fetchNumber = responses[i][j], s.fetchNumber
		}
	}
	return changed, nil
}
