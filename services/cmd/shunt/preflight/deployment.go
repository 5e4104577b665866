package preflight

import (
	"context"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/statecopy"
)

// checkDeployment checks that the consumer group belongs to no other deployment.
func (c *checker) checkDeployment(ctx context.Context) (string, error) {
	resp, err := c.Keeper.TakeOver(ctx, &keeperv1.TakeOverRequest{DryRun: true})
	if other := resp.GetPrevious(); other != "" {
		c.report(Fail, "group %s belongs to another deployment, which has %s; set kafka.group to another name, or run: %s", c.Config.Kafka.Group, other, statecopy.TakeOverCommand)
	}
	return "group " + c.Config.Kafka.Group + " belongs to no other deployment", err
}
