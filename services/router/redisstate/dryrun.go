package redisstate

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/grpc/codes"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// dryRunState is a route.State that reads Redis, and keeps its own claims in memory only.
type dryRunState struct {
	client *Client
	// owners has the owner of each pattern of keys that the dry run has met: the stored owner, or else the first claimant.
	owners map[string]string
	// firstSeenClaims has the keys that earlier records of the dry run have claimed.
	firstSeenClaims map[firstSeenKey]bool
	// ownHolder is the Holder of the record, if the record was read from its source.
	// A key that this holder has in Redis is not a repeat for the record.
	ownHolder string

	// setOverrides are used instead of the table sets of the same names in Redis.
	setOverrides map[string][]string
	// If onAssume is set, a failed read of Redis is not an error. The dry run goes on
	// with an assumption, and calls onAssume once for each assumption.
	onAssume    func(assumption string, cause error)
	assumptions []string
}

type firstSeenKey struct {
	route, date string
	key         [16]byte
}

func (c *Client) newDryRunState() *dryRunState {
	return &dryRunState{client: c, owners: map[string]string{}}
}

// NewDryRunState returns the state for explaining one record. ownHolder is the
// record's Holder, or empty for a record that was not read from its source.
func (c *Client) NewDryRunState(ownHolder string) route.State {
	s := c.newDryRunState()
	s.ownHolder = ownHolder
	return s
}

func (s *dryRunState) SetMembers(ctx context.Context, queries []route.SetQuery) ([][]bool, error) {
	members := make([][]bool, len(queries))
	for i, q := range queries {
		override, overridden := s.setOverrides[q.Set]
		for _, table := range q.Tables {
			members[i] = append(members[i], !overridden || slices.Contains(override, table))
		}
		if overridden {
			continue
		}
		err := s.readOrAssume("every table is in "+q.Set, func() error {
			stored, err := s.client.setMembers(ctx, queries[i:i+1])
			copy(members[i:], stored)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return members, nil
}

func (s *dryRunState) ClaimOwners(ctx context.Context, claims []route.OwnerClaim) ([]string, error) {
	owners := make([]string, len(claims))
	err := s.readOrAssume("no other table owns the Redis keys", func() error {
		entries, err := s.client.readOwners(ctx, s.client.redis, claims)
		for i, e := range entries {
			owners[i] = e.Owner(claims[i].Claimant)
		}
		return err
	})
	for i, claim := range claims {
		s.owners[claim.Pattern] = cmp.Or(owners[i], s.owners[claim.Pattern], claim.Claimant)
		owners[i] = s.owners[claim.Pattern]
	}
	return owners, err
}

func (s *dryRunState) ClaimFirstSeen(ctx context.Context, days []*route.FirstSeenDay) error {
	if s.firstSeenClaims == nil {
		s.firstSeenClaims = map[firstSeenKey]bool{}
	}
	for _, day := range days {
		if err := s.readOrAssume("first_seen has seen no key", func() error { return s.client.readFirstSeen(ctx, day, s.decodeHolder) }); err != nil {
			return err
		}
		for i, claim := range day.Claims {
			key := firstSeenKey{day.Route, day.Date, claim.Key}
			if s.firstSeenClaims[key] {
				day.Claims[i].At = route.OtherRecord
			}
			s.firstSeenClaims[key] = true
		}
	}
	return nil
}

func (s *dryRunState) decodeHolder(holder string, claimant route.RecordID) route.RecordID {
	if holder == s.ownHolder {
		return claimant
	}
	return route.OtherRecord
}

func (s *dryRunState) LookUpRows(ctx context.Context, keys []string) ([][]byte, error) {
	rows := make([][]byte, len(keys))
	return rows, s.readOrAssume("every lookup misses", func() error {
		stored, err := s.client.lookUpRows(ctx, keys)
		copy(rows, stored)
		return err
	})
}

// readOrAssume calls read, unless the assumption has been made already. If read
// fails and onAssume is set, it makes the assumption and returns no error.
// The caller's result must already hold the assumed value.
func (s *dryRunState) readOrAssume(assumption string, read func() error) error {
	if slices.Contains(s.assumptions, assumption) {
		return nil
	}
	err := read()
	if err == nil || s.onAssume == nil {
		return err
	}
	s.assumptions = append(s.assumptions, assumption)
	s.onAssume(assumption, err)
	return nil
}

// readOnlyState is a dry run that refuses first_seen.
type readOnlyState struct{ *dryRunState }

// NewReadOnlyState returns the state for the records that another service passes
// to Send. They read the pipeline's state and store no claim. They have no source
// offset, so a record that reaches a route with first_seen is an error.
func (c *Client) NewReadOnlyState() route.State { return readOnlyState{c.newDryRunState()} }

func (readOnlyState) ClaimFirstSeen(_ context.Context, days []*route.FirstSeenDay) error {
	return rpc.Errorf(codes.FailedPrecondition, "FIRST_SEEN",
		"a record reached route %s, whose first_seen knows records by their place in the source; produce it to the source topic", days[0].Route)
}

// scanState is a dry run in which a record passes first_seen if Redis names that
// record as the key's holder, or if the key has no holder.
type scanState struct {
	*dryRunState
	holders holderCodec
}

// NewScanState returns the state for finding out what the pipeline writes for
// source records of the given partitions. It gives those records the results that
// Redis gave the pipeline, and stores no claim.
func (c *Client) NewScanState(partitions []*flowv1.Partition) route.State {
	return scanState{c.newDryRunState(), newHolderCodec(partitions)}
}

func (s scanState) ClaimFirstSeen(ctx context.Context, days []*route.FirstSeenDay) error {
	for _, day := range days {
		if err := s.client.readFirstSeen(ctx, day, func(holder string, _ route.RecordID) route.RecordID { return s.holders.decode(holder) }); err != nil {
			return err
		}
	}
	return nil
}
