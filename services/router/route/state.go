package route

import (
	"context"
	"time"
)

// State is what routing reads from Redis and claims in Redis. A Splitter collects the
// queries of many records into one call, and makes no call if it has no query.
type State interface {
	// SetMembers says, for each query, which of its tables are in its set now.
	SetMembers(ctx context.Context, queries []SetQuery) ([][]bool, error)
	// ClaimOwners gives each key pattern that has no owner yet to the claim's Claimant, unless
	// Claimant is empty. It then returns the owner of each pattern, with "" for none.
	ClaimOwners(ctx context.Context, claims []OwnerClaim) ([]string, error)
	// ClaimFirstSeen gives each key that no record holds yet to the claim's record. It then
	// sets each claim's At to the record that holds the key, or sets the day's Forgotten.
	ClaimFirstSeen(ctx context.Context, days []*FirstSeenDay) error
	// LookUpRows returns the values of the keys, with nil for a key that has no value.
	LookUpRows(ctx context.Context, keys []string) ([][]byte, error)
}

// SetQuery asks whether some tables are members of a tables_from set.
type SetQuery struct {
	Set    string
	Tables []string
}

// OwnerClaim is a field and a value for the hash that rediskey.Owners names.
type OwnerClaim struct{ Pattern, Claimant string }

// FirstSeenDay holds an input's first_seen keys for one route and one calendar day.
type FirstSeenDay struct {
	Route, Date string
	// The day's keys must be remembered until Keep has passed after End.
	End    time.Time
	Keep   time.Duration
	Claims []FirstSeenClaim
	// Forgotten is set by State.ClaimFirstSeen if the day's keys have expired.
	Forgotten bool
}

// FirstSeenClaim is a record's claim to be the first record with a key.
type FirstSeenClaim struct {
	// Key is a hash of the key.
	Key [16]byte
	// At is the input's first record with the key. State.ClaimFirstSeen replaces
	// At with the record that holds the key, or with OtherRecord.
	At RecordID
}

// OtherRecord stands for a record that is in none of the stream's partitions.
var OtherRecord = RecordID{Offset: -1}
