package searchsink

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/redis/go-redis/v9"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

const (
	// A write may reach its shard as late as the lease plus the server's wait
	// for that shard. Together they stay well below index.gc_deletes, 60 s by default.
	lease     = 20 * time.Second
	bulkQuery = "/_bulk?timeout=10s&filter_path=error.type,items.*._index,items.*.status,items.*.error.type,items.*.error.reason"
	// answerTimeout ends the wait for a server that has stopped answering.
	answerTimeout         = time.Minute
	firstPause, longPause = 50 * time.Millisecond, 2 * time.Second
	maxAnswerBytes        = 256 << 20
)

// Client sends bulk requests to one cluster. Streams share it.
type Client struct {
	http    *http.Client
	url     string
	header  http.Header
	lease   time.Duration
	aliases aliases
	// redis holds the versions and stamps of the documents.
	redis *redis.Client
}

// Dial returns a client for the pipeline's cluster, which connects on first use.
func Dial(cfg *config.Config, state *redis.Client) (*Client, error) {
	settings := cfg.Opensearch
	secure, err := cfg.TLS("opensearch.tls", settings.Tls)
	if err != nil {
		return nil, err
	}
	like := http.Request{Header: http.Header{"Content-Type": {"application/x-ndjson"}}}
	if settings.ApiKey != "" {
		like.Header.Set("Authorization", "ApiKey "+settings.ApiKey)
	} else if settings.Username != "" {
		like.SetBasicAuth(settings.Username, settings.Password)
	}
	return &Client{
		url: strings.TrimRight(settings.Url, "/"), header: like.Header, lease: lease, redis: state,
		http: &http.Client{
			Transport: &http.Transport{
				TLSClientConfig: secure, MaxIdleConnsPerHost: 8 * Concurrency, IdleConnTimeout: 30 * time.Second,
				DisableCompression: true, // An answer is small, and the server's time is the scarce one.
			},
			Timeout: answerTimeout,
			// A redirect would take rows elsewhere, or turn the request into a GET that succeeds.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}, nil
}

// Close ends the client's idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// deliver returns once each of a request's items is written or refused. It sends nothing after leaseEnd.
func (c *Client) deliver(ctx context.Context, r *request, leaseEnd time.Time) error {
	items := make([]*item, 0, len(r.items))
	for i := range r.items {
		if it := &r.items[i]; it.end > it.start {
			items = append(items, it)
		}
	}
	for i, it := range items {
		if it.needsOneIndex() && (i == 0 || it.to != items[i-1].to || !items[i-1].needsOneIndex()) {
			if err := c.checkIndex(ctx, it.index(), ""); err != nil {
				return err
			}
		}
	}
	return (&delivery{c, r, leaseEnd}).insist(ctx, items)
}

type delivery struct {
	*Client
	*request
	leaseEnd time.Time
}

// insist sends items until none is left to retry.
func (d *delivery) insist(ctx context.Context, items []*item) error {
	for pause := firstPause; ; pause = min(2*pause, longPause) {
		var cause string
		var err error
		if items, cause, err = d.attempt(ctx, items); err != nil || len(items) == 0 {
			return err
		}
		if time.Until(d.leaseEnd) < 2*pause {
			return rpc.Errorf(codes.Unavailable, "OPENSEARCH_BUSY", "OpenSearch keeps putting writes off: %s", cause)
		}
		select {
		case <-time.After(pause/2 + rand.N(pause)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// attempt sends items once. It returns those to send again, and why.
func (d *delivery) attempt(ctx context.Context, items []*item) (again []*item, cause string, err error) {
	status, answer, err := d.post(ctx, items)
	switch {
	case err != nil:
		return nil, "", fmt.Errorf("writing to OpenSearch: %w", err)
	case status == http.StatusOK:
		return d.readItems(ctx, items, answer)
	case status == http.StatusRequestEntityTooLarge && len(items) == 1:
		d.refusals = append(d.refusals, refusal{items[0], ReasonTooLarge, "the document is larger than OpenSearch takes in one request (http.max_content_length)"})
		return nil, "", nil
	case status == http.StatusRequestEntityTooLarge:
		if err := d.insist(ctx, items[:len(items)/2]); err != nil {
			return nil, "", err
		}
		return nil, "", d.insist(ctx, items[len(items)/2:])
	case passing(status):
		return items, describe(status, answer), nil
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return nil, "", rpc.Errorf(codes.FailedPrecondition, "OPENSEARCH_REFUSED",
			"OpenSearch refuses the request (%s); check opensearch.username and password, or api_key, and that they may write", describe(status, answer))
	}
	return nil, "", rpc.Errorf(codes.FailedPrecondition, "OPENSEARCH_REFUSED", "OpenSearch refuses the request (%s); check opensearch.url", describe(status, answer))
}

func (d *delivery) post(ctx context.Context, items []*item) (status int, answer []byte, err error) {
	body := d.body
	if len(items) < len(d.items) {
		body = nil
		for _, it := range items {
			body = append(body, d.body[it.start:it.end]...)
		}
	}
	// The server acts only on a whole request, so holding back the last byte is enough to stop it.
	reader := io.MultiReader(bytes.NewReader(body[:len(body)-1]), lastLineBreak(d.leaseEnd))
	return d.call(ctx, http.MethodPost, bulkQuery, reader, len(body))
}

// call makes one request. Its error leaves out the URL.
func (c *Client) call(ctx context.Context, method, path string, body io.Reader, size int) (status int, answer []byte, err error) {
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
	answer, err = io.ReadAll(io.LimitReader(resp.Body, maxAnswerBytes))
	return resp.StatusCode, answer, err
}

// lastLineBreak ends a body, unless its time is past, as after a long pause of the process.
type lastLineBreak time.Time

func (leaseEnd lastLineBreak) Read(p []byte) (int, error) {
	if time.Now().After(time.Time(leaseEnd)) {
		return 0, errors.New("the request was held up for too long to be sent safely")
	}
	return copy(p, "\n"), io.EOF
}
