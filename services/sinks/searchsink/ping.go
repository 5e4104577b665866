package searchsink

import (
	"context"
	"fmt"
	"net/http"
)

// Ping says whether the cluster answers and knows our credentials. A user who may only write is forbidden its front page.
func (c *Client) Ping(ctx context.Context) error {
	status, _, err := c.call(ctx, http.MethodHead, "", nil, 0)
	if err == nil && status != http.StatusOK && status != http.StatusForbidden {
		return fmt.Errorf("OpenSearch answers with status %d", status)
	}
	return err
}
