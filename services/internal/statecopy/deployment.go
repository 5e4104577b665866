package statecopy

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
	"google.golang.org/grpc/codes"

	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

// deployment is one installation of a pipeline, such as production or staging. Its id is stored in
// its Redis and in the state topic. After a wipe, Redis has no id. The deployment is then
// recognized by the location of its Redis and by the topics that it writes.
type deployment struct {
	ID string `json:"id"`
	// Redis has each config.RedisLocation at which the id has been found. Outputs has each
	// kafka.topic template that has been used with the id.
	Redis   []string `json:"redis"`
	Outputs []string `json:"outputs"`
}

func (d deployment) equal(other *deployment) bool {
	return other != nil && d.ID == other.ID && slices.Equal(d.Redis, other.Redis) && slices.Equal(d.Outputs, other.Outputs)
}

func (d deployment) String() string {
	text := "Redis at " + strings.Join(d.Redis, " or ")
	if len(d.Outputs) > 0 {
		text += " and output topics " + strings.Join(d.Outputs, ", ")
	}
	return text
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// match says whether caller is the same deployment as the recorded deployment d. caller.ID is the
// id that the caller found in its Redis. merged is d with the caller's locations and templates
// added.
func (d deployment) match(caller deployment) (merged deployment, same bool) {
	overlap := func(a, b []string) bool {
		return slices.ContainsFunc(a, func(s string) bool { return slices.Contains(b, s) })
	}
	sameRedis := overlap(d.Redis, caller.Redis)
	sameOutputs := overlap(d.Outputs, caller.Outputs) || len(d.Outputs) == 0 || len(caller.Outputs) == 0
	switch caller.ID {
	case "":
		// The caller's Redis was wiped, or is another deployment's new Redis.
		same = sameRedis && sameOutputs
	case d.ID:
		// Redis may move, or the routes may change. If both differ, the caller is another deployment,
		// such as a staging system that was started from a copy of production's Redis.
		same = sameRedis || sameOutputs
	}
	return deployment{d.ID, union(d.Redis, caller.Redis), union(d.Outputs, caller.Outputs)}, same
}

// ReasonOtherDeployment is the reason of the error for a group that belongs to another deployment.
// TakeOverCommand is the command that gives the group to this deployment.
const (
	ReasonOtherDeployment = "OTHER_DEPLOYMENT"
	TakeOverCommand       = "shunt take-over"
)

// IsOtherDeployment says whether an error means that the group belongs to another deployment.
func IsOtherDeployment(err error) bool { return rpc.Reason(err) == ReasonOtherDeployment }

// thisDeployment describes the deployment that this process is part of.
func (c *Copier) thisDeployment(s *snapshot) deployment {
	return deployment{s.id, []string{c.cfg.RedisLocation()}, union(s.outputs, nil)}
}

// resolveOwner returns the owner to record in the state topic. A group without an owner goes to
// this deployment. If another deployment owns the group, resolveOwner returns an error.
func (c *Copier) resolveOwner(ctx context.Context, tx *redis.Tx, s *snapshot) (deployment, error) {
	caller, owner := c.thisDeployment(s), c.topic.owner
	if owner == nil && caller.ID == "" {
		// Redis gets the id first, so that replicas which start together all use the same one.
		if err := c.writeRedis(ctx, tx, s, rand.Text(), nil); err != nil {
			return caller, err
		}
		return caller, errRetry
	} else if owner == nil {
		return caller, nil
	}
	merged, same := owner.match(caller)
	if same {
		return merged, nil
	}
	return caller, rpc.Errorf(codes.FailedPrecondition, ReasonOtherDeployment,
		"group %s belongs to another deployment, which has %s, while this one has %s. To run beside the other, set kafka.group to another name. To replace the other, stop it and run: %s",
		c.cfg.Kafka.Group, owner, caller, TakeOverCommand)
}

// OtherOwner describes the other deployment that owns the group. It returns "" if this deployment owns
// the group, or if nobody does. It changes nothing.
func (c *Copier) OtherOwner(ctx context.Context) (description string, err error) {
	err = c.withSnapshot(ctx, func(_ context.Context, _ *redis.Tx, s *snapshot) error {
		if owner := c.topic.owner; owner != nil {
			if _, same := owner.match(c.thisDeployment(s)); !same {
				description = owner.String()
			}
		}
		return nil
	})
	return description, err
}

// TakeOver gives the group to this deployment, under a new id.
func (c *Copier) TakeOver(ctx context.Context) error {
	id := rand.Text()
	err := c.withSnapshot(ctx, func(ctx context.Context, tx *redis.Tx, s *snapshot) error {
		if err := c.writeRedis(ctx, tx, s, id, nil); err != nil {
			return err
		}
		s.id = id
		return c.topic.append(ctx, c.thisDeployment(s), nil)
	})
	if err != nil {
		return fmt.Errorf("taking over group %s: %w", c.cfg.Kafka.Group, err)
	}
	_, err = c.Sync(ctx)
	return err
}
