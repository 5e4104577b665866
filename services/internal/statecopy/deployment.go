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

// deployment is one installation of a pipeline, such as production or staging.
// Its id is in its Redis and in the topic. After a wipe Redis has no id, and the
// deployment is known by where its Redis is and by the topics that it writes.
type deployment struct {
	ID string `json:"id"`
	// Redis has each config.RedisLocation at which the id has been found, and Outputs each kafka.topic template used with it.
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

// admit says whether a caller, with the id that it found in its Redis, is the same deployment. If so, it returns the two merged.
func (d deployment) admit(caller deployment) (merged deployment, same bool) {
	shares := func(a, b []string) bool {
		return slices.ContainsFunc(a, func(s string) bool { return slices.Contains(b, s) })
	}
	sameRedis := shares(d.Redis, caller.Redis)
	sameOutputs := shares(d.Outputs, caller.Outputs) || len(d.Outputs) == 0 || len(caller.Outputs) == 0
	switch caller.ID {
	case "":
		same = sameRedis && sameOutputs
	case d.ID: // Redis may move, and routes may change. Both at once is staging, started from a copy of production's Redis.
		same = sameRedis || sameOutputs
	}
	return deployment{d.ID, union(d.Redis, caller.Redis), union(d.Outputs, caller.Outputs)}, same
}

// The reason of the error for a group that belongs to another deployment, and the command that ends that.
const (
	ReasonOtherDeployment = "OTHER_DEPLOYMENT"
	TakeOverCommand       = "shunt take-over"
)

// IsOtherDeployment says whether an error means that the group belongs to another deployment.
func IsOtherDeployment(err error) bool { return rpc.Reason(err) == ReasonOtherDeployment }

func (c *Copier) caller(s *snapshot) deployment {
	return deployment{s.id, []string{c.cfg.RedisLocation()}, union(s.outputs, nil)}
}

// identify returns the group's owner as it should be recorded now, if that is this deployment.
func (c *Copier) identify(ctx context.Context, tx *redis.Tx, s *snapshot) (deployment, error) {
	caller, owner := c.caller(s), c.topic.owner
	if owner == nil && caller.ID == "" {
		// Redis gets the id first, so that replicas which start together all use the same one.
		if err := c.write(ctx, tx, s, rand.Text(), nil); err != nil {
			return caller, err
		}
		return caller, errAgain
	} else if owner == nil {
		return caller, nil
	}
	merged, same := owner.admit(caller)
	if same {
		return merged, nil
	}
	return caller, rpc.Errorf(codes.FailedPrecondition, ReasonOtherDeployment,
		"group %s belongs to another deployment, which has %s, while this one has %s. To run beside the other, set kafka.group to another name. To replace the other, stop it and run: %s",
		c.cfg.Kafka.Group, owner, caller, TakeOverCommand)
}

// Other describes the deployment that the group belongs to, unless that is this one or none. It changes nothing.
func (c *Copier) Other(ctx context.Context) (description string, err error) {
	err = c.repeat(ctx, func(_ context.Context, _ *redis.Tx, s *snapshot) error {
		if owner := c.topic.owner; owner != nil {
			if _, same := owner.admit(c.caller(s)); !same {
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
	err := c.repeat(ctx, func(ctx context.Context, tx *redis.Tx, s *snapshot) error {
		if err := c.write(ctx, tx, s, id, nil); err != nil {
			return err
		}
		s.id = id
		return c.topic.append(ctx, c.caller(s), nil)
	})
	if err != nil {
		return fmt.Errorf("taking over group %s: %w", c.cfg.Kafka.Group, err)
	}
	_, err = c.Sync(ctx)
	return err
}
