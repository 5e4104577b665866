package router

import (
	"cmp"
	"context"
	"slices"

	"github.com/shunt-cdc/shunt/services/router/route"
)

// rehearsal is a route.State that reads Redis and writes nothing. Its claims stay in memory.
type rehearsal struct {
	redis  redisState
	owners map[string]string
	// sets stand in for those in Redis.
	sets map[string][]string
	// assume, if set, is told once of each thing that Redis could not answer, and the rehearsal goes on without it.
	assume  func(assumption string, cause error)
	assumed []string
	// holder is the record's name as a holder of first_seen's keys, if it came from its source.
	holder string
	// seen has the keys that earlier records of the rehearsal took.
	seen map[[3]string]bool
}

func (r *rehearsal) SetMembers(ctx context.Context, queries []route.SetQuery) ([][]bool, error) {
	answers := make([][]bool, len(queries))
	for i, q := range queries {
		given, isGiven := r.sets[q.Set]
		for _, table := range q.Tables {
			answers[i] = append(answers[i], !isGiven || slices.Contains(given, table))
		}
		if isGiven {
			continue
		}
		err := r.ask("every table is in "+q.Set, func() error {
			stored, err := r.redis.SetMembers(ctx, queries[i:i+1])
			copy(answers[i:], stored)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return answers, nil
}

func (r *rehearsal) ClaimOwners(ctx context.Context, claims []route.OwnerClaim) ([]string, error) {
	owners := make([]string, len(claims))
	err := r.ask("no other table owns the Redis keys", func() error {
		entries, err := r.redis.readOwners(ctx, r.redis.client, claims)
		for i, e := range entries {
			owners[i] = e.Owner(claims[i].Claimant)
		}
		return err
	})
	for i, c := range claims {
		r.owners[c.Pattern] = cmp.Or(owners[i], r.owners[c.Pattern], c.Claimant)
		owners[i] = r.owners[c.Pattern]
	}
	return owners, err
}

func (r *rehearsal) ClaimFirstSeen(ctx context.Context, days []*route.FirstSeenDay) error {
	if r.seen == nil {
		r.seen = map[[3]string]bool{}
	}
	for _, day := range days {
		if err := r.ask("first_seen has seen no key", func() error { return r.redis.peek(ctx, day, r.placeOf) }); err != nil {
			return err
		}
		for i, s := range day.Claims {
			name := [3]string{day.Route, day.Date, string(s.Key[:])}
			if r.seen[name] {
				day.Claims[i].At = route.OtherRecord
			}
			r.seen[name] = true
		}
	}
	return nil
}

func (r *rehearsal) placeOf(holder string, asker route.RecordID) route.RecordID {
	if holder == r.holder {
		return asker
	}
	return route.OtherRecord
}

func (r *rehearsal) LookUpRows(ctx context.Context, keys []string) ([][]byte, error) {
	rows := make([][]byte, len(keys))
	return rows, r.ask("every lookup misses", func() error {
		stored, err := r.redis.LookUpRows(ctx, keys)
		copy(rows, stored)
		return err
	})
}

// ask puts a question to Redis, unless its answer is assumed already.
func (r *rehearsal) ask(assumption string, question func() error) error {
	if slices.Contains(r.assumed, assumption) {
		return nil
	}
	err := question()
	if err == nil || r.assume == nil {
		return err
	}
	r.assumed = append(r.assumed, assumption)
	r.assume(assumption, err)
	return nil
}
