package searchsink

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

// Ping says whether the cluster answers and knows our credentials. A user who may only write is forbidden its front page.
func (c *Client) Ping(ctx context.Context) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodHead, strings.TrimSuffix(c.url, bulkQuery), nil)
	if err != nil {
		return err
	}
	req.Header = c.header
	resp, err := c.http.Do(req)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return withURL.Err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusForbidden {
		return fmt.Errorf("OpenSearch answers with status %d", resp.StatusCode)
	}
	return nil
}
