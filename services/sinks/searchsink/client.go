package searchsink

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/shunt-cdc/shunt/services/internal/config"
)

const (
	// lease is how long a writer may send requests after Redis has confirmed the writer's versions.
	// A write may reach its shard as late as the lease plus the server's wait for that shard,
	// which is the timeout in bulkQuery. The sum stays well below index.gc_deletes, 60 s by default.
	lease     = 20 * time.Second
	bulkQuery = "/_bulk?timeout=10s&filter_path=error.type,items.*._index,items.*.status,items.*.error.type,items.*.error.reason"
	// responseTimeout ends the wait for a server that has stopped responding.
	responseTimeout        = time.Minute
	minBackoff, maxBackoff = 50 * time.Millisecond, 2 * time.Second
	maxResponseBytes       = 256 << 20
)

// client implements sink.Client for one cluster. All streams of a publisher share the client.
type client struct {
	http    *http.Client
	url     string
	header  http.Header
	lease   time.Duration
	aliases aliasCache
	// redis holds the versions and stamps of the documents.
	redis *redis.Client
}

// newClient returns a client for the pipeline's cluster. The client connects on first use.
func newClient(cfg *config.Config, state *redis.Client) (*client, error) {
	settings := cfg.Opensearch
	tlsConfig, err := cfg.TLS("opensearch.tls", settings.Tls)
	if err != nil {
		return nil, err
	}
	template := http.Request{Header: http.Header{"Content-Type": {"application/x-ndjson"}}}
	if settings.ApiKey != "" {
		template.Header.Set("Authorization", "ApiKey "+settings.ApiKey)
	} else if settings.Username != "" {
		template.SetBasicAuth(settings.Username, settings.Password)
	}
	return &client{
		url: strings.TrimRight(settings.Url, "/"), header: template.Header, lease: lease, redis: state,
		http: &http.Client{
			Transport: &http.Transport{
				TLSClientConfig: tlsConfig, MaxIdleConnsPerHost: 8 * Concurrency, IdleConnTimeout: 30 * time.Second,
				DisableCompression: true, // Responses are small, and compressing them would cost the server time.
			},
			Timeout: responseTimeout,
			// Redirects are not followed. A redirect would send rows to another server, or turn the request into a GET that succeeds.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}, nil
}

// Close implements sink.Client. It closes the idle connections.
func (c *client) Close() { c.http.CloseIdleConnections() }

// do makes one HTTP request, and returns the response's status and body. An error of the HTTP client is
// returned without the URL.
func (c *client) do(ctx context.Context, method, path string, body io.Reader, size int) (status int, response []byte, err error) {
	req, err := http.NewRequestWithContext(ctx, method, c.url+path, body)
	if err != nil {
		return 0, nil, err
	}
	req.Header, req.ContentLength = c.header, int64(size)
	resp, err := c.http.Do(req)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return 0, nil, withURL.Err
	}
	defer resp.Body.Close()
	response, err = io.ReadAll(io.LimitReader(resp.Body, maxResponseBytes))
	return resp.StatusCode, response, err
}

// Ping implements sink.Client. Status 403 counts as success, because a user who may only write may not read
// the server's root path.
func (c *client) Ping(ctx context.Context) error {
	status, _, err := c.do(ctx, http.MethodHead, "", nil, 0)
	if err == nil && status != http.StatusOK && status != http.StatusForbidden {
		return fmt.Errorf("OpenSearch answers with status %d", status)
	}
	return err
}
