package router

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/shunt-cdc/shunt/services/internal/rediskey"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// ClaimOwners returns only once each claim is in Kafka too, so that no loss of Redis can give the keys to another table.
func (r redisState) ClaimOwners(ctx context.Context, claims []route.OwnerClaim) ([]string, error) {
	// Of two tables, the one that came first in the stream gets the keys.
	select {
	case <-r.turn:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	entries, err := r.readOwners(ctx, r.client, claims)
	if err == nil && !r.settled(claims, entries) {
		entries, err = r.claimAndCopy(ctx, claims)
	}
	owners := make([]string, len(entries))
	for i, e := range entries {
		owners[i] = e.Owner(claims[i].Claimant)
	}
	return owners, err
}

// settled says whether the entries equal their copy in Kafka, and leave nothing to claim.
func (r redisState) settled(claims []route.OwnerClaim, entries []route.OwnerEntries) bool {
	copied := r.copier.Last()[rediskey.Owners(r.group)]
	for i, c := range claims {
		if own := entries[i].Own; own != copied[c.Pattern] || own == "" && c.Claimant != "" {
			return false
		}
	}
	return true
}

func (r redisState) claimAndCopy(ctx context.Context, claims []route.OwnerClaim) (entries []route.OwnerEntries, err error) {
	// The owners that Redis has lost come back first.
	state, err := r.copier.Sync(ctx)
	if err != nil {
		return nil, err
	}
	key := rediskey.Owners(r.group)
	for err = redis.TxFailedErr; errors.Is(err, redis.TxFailedErr); {
		err = r.client.Watch(ctx, func(tx *redis.Tx) (err error) {
			if entries, err = r.readOwners(ctx, tx, claims); err != nil {
				return err
			}
			pipe, given := tx.TxPipeline(), map[string]string{}
			for i, c := range claims {
				// A copied entry that is missing again is for the next Sync to restore.
				e := &entries[i]
				if e.Own = cmp.Or(e.Own, state[key][c.Pattern], given[c.Pattern]); e.Own == "" && c.Claimant != "" {
					e.Own = cmp.Or(e.Owner(c.Claimant), c.Claimant)
					given[c.Pattern] = e.Own
					pipe.HSet(ctx, key, c.Pattern, e.Own)
				}
			}
			_, err = pipe.Exec(ctx)
			return err
		}, rediskey.Groups)
	}
	if err != nil {
		return nil, fmt.Errorf("claiming keys in the Redis hash %s: %w", key, err)
	}
	_, err = r.copier.Sync(ctx)
	return entries, err
}

// readOwners reads the claims' entries in every group's hash. Within a transaction, it also watches those hashes.
func (r redisState) readOwners(ctx context.Context, client redis.Cmdable, claims []route.OwnerClaim) ([]route.OwnerEntries, error) {
	groups, err := client.SMembers(ctx, rediskey.Groups).Result()
	if err != nil {
		return nil, fmt.Errorf("reading the groups from Redis: %w", err)
	}
	groups = append(slices.DeleteFunc(groups, func(group string) bool { return group == r.group }), r.group)
	keys, patterns := make([]string, len(groups)), make([]string, len(claims))
	for i, group := range groups {
		keys[i] = rediskey.Owners(group)
	}
	for i, c := range claims {
		patterns[i] = c.Pattern
	}
	if tx, watching := client.(*redis.Tx); watching {
		err = tx.Watch(ctx, keys...).Err()
	}
	pipe, replies := client.Pipeline(), make([]*redis.SliceCmd, len(groups))
	for i, key := range keys {
		replies[i] = pipe.HMGet(ctx, key, patterns...)
	}
	if _, readErr := pipe.Exec(ctx); err != nil || readErr != nil {
		return nil, fmt.Errorf("reading the owners of keys from Redis: %w", cmp.Or(err, readErr))
	}
	entries := make([]route.OwnerEntries, len(claims))
	for i := range entries {
		entries[i].Others = map[string]string{}
		for j, group := range groups {
			if text, found := replies[j].Val()[i].(string); group == r.group {
				entries[i].Own = text
			} else if found {
				entries[i].Others[group] = text
			}
		}
	}
	return entries, nil
}
