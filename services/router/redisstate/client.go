// Package redisstate reads and writes the state in Redis that routing depends on.
//
// There are four kinds of state, each in a file of its own:
//
//   - tablesets.go: the sets that `tables_from` names.
//   - owners.go: which source table owns which Redis keys and documents.
//   - firstseen.go: which record was the first with each key of `first_seen`.
//   - lookups.go: the rows that `lookup` reads, and the pipelines that write those rows.
//
// Package route reaches this state through the interface route.State. The
// implementations differ in what they may claim:
//
//   - stream.go: the records of a pipeline's stream claim owners and keys, in the order of the stream.
//   - replay.go: a dead letter's record claims owners, and keys for the replayed routes only.
//   - dryrun.go: Explain, Send and a replay's scan for later writes store no claim.
//   - cache.go: `shunt explain` makes a dry run, and caches Redis's responses.
//
// Read stream.go first. Goroutines may share a Client. Every other value belongs
// to one goroutine at a time.
package redisstate

import (
	"log/slog"

	"github.com/redis/go-redis/v9"

	"github.com/shunt-cdc/shunt/services/internal/rediskey"
	"github.com/shunt-cdc/shunt/services/internal/statecopy"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// Client accesses the routing state of one consumer group.
type Client struct {
	redis *redis.Client
	group string
	// copier keeps a copy of the keys of CopiedKeys in Kafka, and restores what
	// Redis has lost. copier and log are nil in a CachedDryRun, which must change
	// nothing and therefore trusts Redis as it is.
	copier *statecopy.Copier
	log    *slog.Logger
}

// New returns a Client. The copier's scope must be CopiedKeys.
func New(client *redis.Client, group string, copier *statecopy.Copier, log *slog.Logger) *Client {
	return &Client{redis: client, group: group, copier: copier, log: log}
}

// CopiedKeys lists the Redis keys that need a copy in Kafka, because a rebuild
// cannot restore them from the source.
func CopiedKeys(plan *route.Plan, group string) (keys []statecopy.Key) {
	for _, set := range plan.Sets() {
		keys = append(keys, statecopy.Key{Name: set, Kind: statecopy.Set})
	}
	if plan.HasLookups() {
		keys = append(keys, statecopy.Key{Name: rediskey.Writers(group), Kind: statecopy.Hash})
	}
	return append(keys, statecopy.Key{Name: rediskey.Owners(group), Kind: statecopy.Hash})
}
