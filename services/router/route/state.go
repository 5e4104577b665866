package route

import (
	"context"
	"slices"
)

// State is what routing must know of Redis. A Splitter puts a batch's
// questions together, and calls a method only when it has one.
type State interface {
	// SetMembers answers, for each set, which of the tables are in it now.
	SetMembers(ctx context.Context, queries []SetQuery) ([][]bool, error)
	// ClaimOwners gives each pattern of keys to its claimant, if it has one and no
	// owner yet. It then returns the owners, with "" for none.
	ClaimOwners(ctx context.Context, claims []OwnerClaim) ([]string, error)
	// ClaimFirstSeen gives each key that nobody holds to its record, and fills in the days with who holds each.
	ClaimFirstSeen(ctx context.Context, days []*FirstSeenDay) error
	// LookUpRows returns the keys' values, with nil for a key that has none.
	LookUpRows(ctx context.Context, keys []string) ([][]byte, error)
}

// SetQuery asks about some members of a tables_from set.
type SetQuery struct {
	Set    string
	Tables []string
}

// OwnerClaim is a field and a value for the hash that rediskey.Owners names.
type OwnerClaim struct{ Pattern, Claimant string }

// claim is a table's hold on a pattern of keys. One that is not granted yet is
// asked again with each batch that needs it, so a mend takes effect at once.
type claim struct {
	OwnerClaim
	table   *table
	granted bool
	refusal *failure
	// pass is the last one that needed the claim, and wanted the last that had a row to store.
	pass, wanted uint64
}

func (t *table) claimOn(key template) *claim {
	// {pk} and {row.id} name the same keys.
	pattern := slices.Clone(key)
	for i, p := range pattern {
		if p.perRow() {
			pattern[i] = part{text: "*"}
		}
	}
	if i := slices.IndexFunc(t.claims, func(c *claim) bool { return c.Pattern == pattern.String() }); i >= 0 {
		return t.claims[i]
	}
	t.claims = append(t.claims, &claim{OwnerClaim: OwnerClaim{pattern.String(), t.asOwner().text()}, table: t})
	return t.claims[len(t.claims)-1]
}

// mayWrite says why a table must keep off a target's keys, as far as is known yet.
// Only a table that the route takes claims the keys. Any other just respects their owner.
func (s *Splitter) mayWrite(c *claim, taken bool) *failure {
	if c == nil || c.granted {
		return nil
	}
	if taken {
		c.wanted = s.out.pass
	}
	if c.pass != s.out.pass {
		c.pass, s.claims = s.out.pass, append(s.claims, c)
	}
	return c.refusal
}

// askMembers reads the sets for the last pass's tables, and reports whether that pass guessed wrong.
func (s *Splitter) askMembers(ctx context.Context, state State) (changed bool, err error) {
	var queries []SetQuery
	var asked [][]*membership
	for set, members := range s.members {
		if len(members) == 0 {
			continue
		}
		query := SetQuery{s.plan.sets[set], make([]string, len(members))}
		for i, m := range members {
			query.Tables[i] = m.table
		}
		queries, asked = append(queries, query), append(asked, members)
	}
	if len(queries) == 0 {
		return false, nil
	}
	answers, err := state.SetMembers(ctx, queries)
	if err != nil {
		return false, err
	}
	for i, members := range asked {
		for j, m := range members {
			changed = changed || m.in != answers[i][j]
			m.in, m.fetch = answers[i][j], s.fetch
		}
	}
	return changed, nil
}

// askOwners makes the last pass's claims, and reports whether that pass guessed wrong.
func (s *Splitter) askOwners(ctx context.Context, state State) (changed bool, err error) {
	if len(s.claims) == 0 {
		return false, nil
	}
	claims := make([]OwnerClaim, len(s.claims))
	for i, c := range s.claims {
		if claims[i] = c.OwnerClaim; c.wanted != s.out.pass {
			claims[i].Claimant = ""
		}
	}
	owners, err := state.ClaimOwners(ctx, claims)
	if err != nil {
		return false, err
	}
	for i, c := range s.claims {
		wasRefused := c.refusal != nil
		if c.refusal, err = s.checkOwner(c, owners[i]); err != nil {
			return false, err
		}
		c.granted = c.refusal == nil && owners[i] != ""
		changed = changed || wasRefused != (c.refusal != nil)
	}
	return changed, nil
}
