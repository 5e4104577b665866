package route

import (
	"context"
	"fmt"
	"slices"

	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
	"github.com/shunt-cdc/shunt/services/router/route/failure"
)

// ownerClaim is a table's claim on a pattern of keys in a store. The first table that writes such keys
// becomes their owner, and the rows of any other table become dead letters, so that tables cannot overwrite each other's rows.
//
// A claim that is not granted is queried again for each batch that needs it, so a fix takes effect at once.
type ownerClaim struct {
	OwnerClaim
	table   *table
	granted bool
	// conflict is set if another table owned the keys at the last query.
	conflict *failure.Failure
	// pass is the number of the last pass that checked the claim. takenPass is the number
	// of the last pass in which a route took a row of the table.
	pass, takenPass uint64
}

// patternWildcard stands for a placeholder in an owner pattern.
const patternWildcard = "*"

// ownerPattern returns the field of the store's keys in the hash that rediskey.Owners names.
// Each placeholder becomes a star, because different placeholders such as {pk} and {row.id} can give the same keys.
func (b *boundStore) ownerPattern() string {
	pattern := b.key.FilledWith(patternWildcard)
	if b.namespace != nil {
		pattern = b.namespace.FilledWith(patternWildcard) + "/" + pattern
	}
	if name := b.output.sinkName; name != mark.Redis {
		pattern = rediskey.OwnerPatternPrefix(name) + pattern
	}
	return pattern
}

// claimOn returns the table's claim on a pattern. All routes and operations of the table share that claim.
func (t *table) claimOn(pattern string) *ownerClaim {
	if i := slices.IndexFunc(t.claims, func(c *ownerClaim) bool { return c.Pattern == pattern }); i >= 0 {
		return t.claims[i]
	}
	c := &ownerClaim{OwnerClaim: OwnerClaim{pattern, t.asOwner().text()}, table: t}
	t.claims = append(t.claims, c)
	return c
}

// checkClaim fails if the keys belonged to another table at the last query. It lists a claim that is not granted
// for the next query. That query claims the keys only if the route has taken a row. Otherwise it only reads their owner.
func (s *Splitter) checkClaim(c *ownerClaim, rowTaken bool) *failure.Failure {
	if c == nil || c.granted {
		return nil
	}
	if rowTaken {
		c.takenPass = s.pass.number
	}
	if c.pass != s.pass.number {
		c.pass, s.pass.claims = s.pass.number, append(s.pass.claims, c)
	}
	return c.conflict
}

// refreshOwners sends the claims of the last pass to Redis.
// changed says that a conflict has appeared or disappeared, so the pass must be repeated.
func (s *Splitter) refreshOwners(ctx context.Context, state State) (changed bool, err error) {
	if len(s.pass.claims) == 0 {
		return false, nil
	}
	claims := make([]OwnerClaim, len(s.pass.claims))
	for i, c := range s.pass.claims {
		if claims[i] = c.OwnerClaim; c.takenPass != s.pass.number {
			claims[i].Claimant = ""
		}
	}
	owners, err := state.ClaimOwners(ctx, claims)
	if err != nil {
		return false, err
	}
	for i, c := range s.pass.claims {
		hadConflict := c.conflict != nil
		if c.conflict, err = c.conflictWith(owners[i], s.plan.cfg.Kafka.Group); err != nil {
			return false, err
		}
		c.granted = c.conflict == nil && owners[i] != ""
		changed = changed || hadConflict != (c.conflict != nil)
	}
	return changed, nil
}

// conflictWith returns the claim's failure if the stored owner is another table. ownGroup is this pipeline's group.
func (c *ownerClaim) conflictWith(storedOwner, ownGroup string) (*failure.Failure, error) {
	if storedOwner == "" {
		return nil, nil
	}
	pattern := failure.ShortName(c.Pattern)
	releaseCommand := func(group string) string {
		return fmt.Sprintf("redis-cli HDEL %s %s", ShellQuote(rediskey.Owners(group)), ShellQuote(pattern))
	}
	release := releaseCommand(ownGroup)
	o, known := parseOwner(storedOwner)
	if !known {
		return nil, fmt.Errorf("the owner of keys %s is not stored in format %d; to let the next table claim them, run: %s", pattern, ownerVersion, release)
	}
	ownerName := qualifiedName(o.Database, o.Schema, o.Table)
	if o.Group != "" {
		ownerName, release = ownerName+" from group "+o.Group, releaseCommand(o.Group)+"; "+release
	}
	if o.Group = ""; o == c.table.asOwner() {
		return nil, nil
	}
	return failure.Newf(failure.KeyConflict, "keys %s hold the rows of %s, not of %s; put {database} in the key or index to keep them apart, set merge: true to share the keys, or if the table has moved, run: %s",
		pattern, ownerName, c.table, release), nil
}
