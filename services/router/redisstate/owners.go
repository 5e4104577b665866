package redisstate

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

// claimOwners gives each pattern of keys that has no owner to its claimant, and
// returns the owner of each pattern. It returns only after each claim has been
// copied to Kafka, so that a loss of Redis cannot give the keys to another table.
func (c *Client) claimOwners(ctx context.Context, claims []route.OwnerClaim) ([]string, error) {
	entries, err := c.readOwners(ctx, c.redis, claims)
	if err == nil && !c.alreadyClaimed(claims, entries) {
		entries, err = c.claimAndCopy(ctx, claims)
	}
	owners := make([]string, len(entries))
	for i, e := range entries {
		owners[i] = e.Owner(claims[i].Claimant)
	}
	return owners, err
}

// alreadyClaimed says whether this group's entries equal their copy in Kafka, and leave nothing to claim.
func (c *Client) alreadyClaimed(claims []route.OwnerClaim, entries []route.OwnerEntries) bool {
	copied := c.copier.Last()[rediskey.Owners(c.group)]
	for i, claim := range claims {
		if own := entries[i].Own; own != copied[claim.Pattern] || own == "" && claim.Claimant != "" {
			return false
		}
	}
	return true
}

// claimAndCopy stores the new claims in Redis, and then copies them to Kafka. The
// transaction is retried if the list of groups or any group's owners change meanwhile.
func (c *Client) claimAndCopy(ctx context.Context, claims []route.OwnerClaim) (entries []route.OwnerEntries, err error) {
	// Owners that Redis has lost are restored first, so that their keys do not look free.
	copied, err := c.copier.Sync(ctx)
	if err != nil {
		return nil, err
	}
	key := rediskey.Owners(c.group)
	for err = redis.TxFailedErr; errors.Is(err, redis.TxFailedErr); {
		err = c.redis.Watch(ctx, func(tx *redis.Tx) (err error) {
			if entries, err = c.readOwners(ctx, tx, claims); err != nil {
				return err
			}
			pipe, granted := tx.TxPipeline(), map[string]string{}
			for i, claim := range claims {
				// If Redis has lost a copied entry again, the entry still counts, and the next Sync restores it.
				e := &entries[i]
				if e.Own = cmp.Or(e.Own, copied[key][claim.Pattern], granted[claim.Pattern]); e.Own == "" && claim.Claimant != "" {
					e.Own = cmp.Or(e.Owner(claim.Claimant), claim.Claimant)
					granted[claim.Pattern] = e.Own
					pipe.HSet(ctx, key, claim.Pattern, e.Own)
				}
			}
			_, err = pipe.Exec(ctx)
			return err
		}, rediskey.Groups)
	}
	if err != nil {
		return nil, fmt.Errorf("claiming keys in the Redis hash %s: %w", key, err)
	}
	_, err = c.copier.Sync(ctx)
	return entries, err
}

// readOwners reads the entries for the claims' patterns from every group's hash of owners.
// If conn is a transaction, readOwners also watches those hashes.
func (c *Client) readOwners(ctx context.Context, conn redis.Cmdable, claims []route.OwnerClaim) ([]route.OwnerEntries, error) {
	groups, err := conn.SMembers(ctx, rediskey.Groups).Result()
	if err != nil {
		return nil, fmt.Errorf("reading the groups from Redis: %w", err)
	}
	groups = append(slices.DeleteFunc(groups, func(group string) bool { return group == c.group }), c.group)
	keys, patterns := make([]string, len(groups)), make([]string, len(claims))
	for i, group := range groups {
		keys[i] = rediskey.Owners(group)
	}
	for i, claim := range claims {
		patterns[i] = claim.Pattern
	}
	if tx, watching := conn.(*redis.Tx); watching {
		err = tx.Watch(ctx, keys...).Err()
	}
	pipe, replies := conn.Pipeline(), make([]*redis.SliceCmd, len(groups))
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
			if text, found := replies[j].Val()[i].(string); group == c.group {
				entries[i].Own = text
			} else if found {
				entries[i].Others[group] = text
			}
		}
	}
	return entries, nil
}
