package searchsink

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

// send returns nil once each item of the request is written or rejected. It sends nothing after leaseEnd.
func (c *client) send(ctx context.Context, r *request, leaseEnd time.Time) error {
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
	return (&sender{c, r, leaseEnd}).sendWithRetries(ctx, items)
}

// sender sends the items of one request, in as many HTTP requests as the retries need.
type sender struct {
	*client
	*request
	leaseEnd time.Time
}

// sendWithRetries sends the items until no item is left to retry. It fails when the lease is about to end.
func (s *sender) sendWithRetries(ctx context.Context, items []*item) error {
	for backoff := minBackoff; ; backoff = min(2*backoff, maxBackoff) {
		var cause string
		var err error
		if items, cause, err = s.sendOnce(ctx, items); err != nil || len(items) == 0 {
			return err
		}
		if time.Until(s.leaseEnd) < 2*backoff {
			return rpc.Errorf(codes.Unavailable, "OPENSEARCH_BUSY", "OpenSearch keeps putting writes off: %s", cause)
		}
		select {
		case <-time.After(backoff/2 + rand.N(backoff)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// sendOnce sends the items, and returns the items to retry, with the cause of the first such failure.
// If the request is too large for the server, sendOnce sends each half with sendWithRetries.
func (s *sender) sendOnce(ctx context.Context, items []*item) (toRetry []*item, cause string, err error) {
	status, response, err := s.post(ctx, items)
	switch {
	case err != nil:
		return nil, "", fmt.Errorf("writing to OpenSearch: %w", err)
	case status == http.StatusOK:
		return s.handleResults(ctx, items, response)
	case status == http.StatusRequestEntityTooLarge && len(items) == 1:
		s.rejections = append(s.rejections, rejection{items[0], reasonTooLarge, "the document is larger than OpenSearch takes in one request (http.max_content_length)"})
		return nil, "", nil
	case status == http.StatusRequestEntityTooLarge:
		if err := s.sendWithRetries(ctx, items[:len(items)/2]); err != nil {
			return nil, "", err
		}
		return nil, "", s.sendWithRetries(ctx, items[len(items)/2:])
	case isTransient(status):
		return items, describeFailure(status, response), nil
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return nil, "", rpc.Errorf(codes.FailedPrecondition, "OPENSEARCH_REFUSED",
			"OpenSearch refuses the request (%s); check opensearch.username and password, or api_key, and that they may write", describeFailure(status, response))
	}
	return nil, "", rpc.Errorf(codes.FailedPrecondition, "OPENSEARCH_REFUSED", "OpenSearch refuses the request (%s); check opensearch.url", describeFailure(status, response))
}

// post makes one bulk request with the given items.
func (s *sender) post(ctx context.Context, items []*item) (status int, response []byte, err error) {
	body := s.body
	if len(items) < len(s.items) {
		body = nil
		for _, it := range items {
			body = append(body, s.body[it.start:it.end]...)
		}
	}
	// The server acts only on a complete request. So withholding the last byte is enough to stop a request
	// after the lease has ended.
	reader := io.MultiReader(bytes.NewReader(body[:len(body)-1]), finalNewline(s.leaseEnd))
	return s.do(ctx, http.MethodPost, bulkQuery, reader, len(body))
}

var errNotBulkResponse = errors.New("the answer from opensearch.url is not one result for each document; is the server OpenSearch or Elasticsearch?")

// handleResults acts on each item's result in a bulk response. It returns the items to retry, with the
// cause of the first such failure.
func (s *sender) handleResults(ctx context.Context, items []*item, response []byte) (toRetry []*item, cause string, err error) {
	for element := range jsonscan.Elements(jsonscan.Lookup(validJSON(response), "items")) {
		if len(items) == 0 {
			return nil, "", errNotBulkResponse
		}
		it, r := items[0], parseItemResult(element)
		items = items[1:]
		itemOutcome := r.outcome(it.deletes)
		if itemOutcome == outcomeRetryThenReject {
			if it.ambiguousFailures++; it.ambiguousFailures == maxAmbiguousFailures {
				itemOutcome = outcomeReject
			}
		}
		switch itemOutcome {
		case outcomeWritten:
			if it.needsOneIndex() && r.index != nil && !jsonscan.Equal(r.index, it.index()) {
				if err := s.checkIndex(ctx, it.index(), string(jsonscan.AppendText(nil, r.index))); err != nil {
					return nil, "", err
				}
			}
		case outcomeRetry, outcomeRetryThenReject:
			if toRetry = append(toRetry, it); cause == "" {
				cause = r.String()
			}
		case outcomeReject:
			s.rejections = append(s.rejections, rejection{it, reasonRejected, "OpenSearch answered " + r.String()})
		case outcomeHoldFlow:
			return nil, "", rpc.Errorf(codes.FailedPrecondition, "OPENSEARCH_REFUSED", "OpenSearch refuses writes to index %s: %v", it.index(), r)
		}
	}
	if len(items) > 0 {
		return nil, "", errNotBulkResponse
	}
	return toRetry, cause, nil
}

// finalNewline is a reader for the last byte of a bulk request. Its value is the end of the
// lease. Read fails after that time, which can happen after a long pause of the process.
type finalNewline time.Time

func (leaseEnd finalNewline) Read(p []byte) (int, error) {
	if time.Now().After(time.Time(leaseEnd)) {
		return 0, errors.New("the request was held up for too long to be sent safely")
	}
	return copy(p, "\n"), io.EOF
}
