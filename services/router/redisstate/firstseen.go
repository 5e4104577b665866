package redisstate

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
	"github.com/shunt-cdc/shunt/services/router/route"
)

//go:embed firstseen.lua
var firstSeenScript string

// firstSeenKeys returns the Redis keys of a route's clock and of its list of days, and the prefix of the key of each day's hash.
func (c *Client) firstSeenKeys(routeName string) (clockKey, daysKey, dayPrefix string) {
	return rediskey.FirstSeenClock(routeName, c.group), rediskey.FirstSeenDays(routeName, c.group), rediskey.FirstSeenDayPrefix(routeName, c.group)
}

// claimFirstSeen runs firstseen.lua for each day, in one round trip. If another
// record holds a key, that record replaces the claiming record in the day's Claims.
func (c *Client) claimFirstSeen(ctx context.Context, days []*route.FirstSeenDay, holders holderCodec) error {
	pipe := c.redis.Pipeline()
	replies := make([]*redis.Cmd, len(days))
	for i, day := range days {
		clockKey, daysKey, dayPrefix := c.firstSeenKeys(day.Route)
		args, err := firstSeenArguments(day, dayPrefix, holders)
		if err != nil {
			return err
		}
		replies[i] = pipe.Eval(ctx, firstSeenScript, []string{clockKey, daysKey, dayPrefix + day.Date}, args...)
	}
	_, _ = pipe.Exec(ctx) // Each reply has its own error.
	for i, day := range days {
		results, err := replies[i].Slice()
		if day.Forgotten = errors.Is(err, redis.Nil); err != nil && !day.Forgotten {
			return fmt.Errorf("claiming the keys of first_seen in Redis: %w", err)
		}
		for j, result := range results {
			if holder, heldByOther := result.(string); heldByOther {
				day.Claims[j].At = holders.decode(holder)
			}
		}
	}
	return nil
}

// firstSeenArguments returns the ARGV of firstseen.lua.
func firstSeenArguments(day *route.FirstSeenDay, dayPrefix string, holders holderCodec) ([]any, error) {
	// All keys and holders share one buffer, so that the number of allocations does not grow with each claim.
	var packed []byte
	ends := make([]int, 0, 2*len(day.Claims))
	for _, claim := range day.Claims {
		tag, opened := holders.tags[claim.At.Source]
		if !opened {
			return nil, fmt.Errorf("a batch has records of %.300s, which the stream did not open", claim.At.Source)
		}
		packed = append(packed, claim.Key[:]...)
		ends = append(ends, len(packed))
		packed = strconv.AppendInt(append(packed, tag...), claim.At.Offset, 10)
		ends = append(ends, len(packed))
	}
	args := append(make([]any, 0, 5+len(ends)), mark.FormatVersion, dayPrefix, day.Date, day.End.UnixMilli(), day.Keep.Milliseconds())
	// Putting a string into an interface allocates. A pointer to a string does not, and go-redis accepts both.
	all, parts, start := string(packed), make([]string, len(ends)), 0
	for i, end := range ends {
		parts[i], start = all[start:end], end
		args = append(args, &parts[i])
	}
	return args, nil
}

// readFirstSeen fills in a day as claimFirstSeen does, but claims nothing. For
// each key that has a holder, it calls decode with the stored holder and the
// claiming record, to learn which record holds the key.
func (c *Client) readFirstSeen(ctx context.Context, day *route.FirstSeenDay, decode func(holder string, claimant route.RecordID) route.RecordID) error {
	clockKey, daysKey, dayPrefix := c.firstSeenKeys(day.Route)
	keys := make([]string, len(day.Claims))
	for i, claim := range day.Claims {
		keys[i] = string(claim.Key[:])
	}
	pipe := c.redis.Pipeline()
	holders := pipe.HMGet(ctx, dayPrefix+day.Date, keys...)
	expiry := pipe.ZMScore(ctx, daysKey, day.Date)
	clock := pipe.HMGet(ctx, clockKey, "forgotten")
	if _, err := pipe.Exec(ctx); err != nil {
		return fmt.Errorf("reading the keys of first_seen from Redis: %w", err)
	}
	latestForgotten, _ := clock.Val()[0].(string)
	day.Forgotten = expiry.Val()[0] == 0 && day.Date <= latestForgotten
	for i, value := range holders.Val() {
		if holder, found := value.(string); found {
			day.Claims[i].At = decode(holder, day.Claims[i].At)
		}
	}
	return nil
}
