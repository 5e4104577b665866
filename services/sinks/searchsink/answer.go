package searchsink

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

// result is the server's answer to one item. Its reason may quote the document.
type result struct {
	status       int
	kind, reason string
	// index is the token that names the index which answered.
	index []byte
}

type outcome uint8

const (
	written outcome = iota
	// retry is for a server that is busy, and hold for one that its operator must mend.
	retry
	hold
	// reject is for a document that can never be written.
	reject
	// suspect is for a failure that either the document or the server may have caused.
	suspect
)

// maxCrashes is how often a document must fail as suspect to be rejected.
const maxCrashes = 3

var (
	// These come with status 400 but would meet every document, so they are no document's fault.
	setupKinds = []string{
		"index_closed_exception", "validation_exception", "routing_missing_exception", "index_creation_exception",
		"invalid_alias_name_exception", "invalid_index_template_exception", "action_request_validation_exception",
	}
	// The reason must start so, as later parts may be the document's own text.
	setupReason = regexp.MustCompile(`^(no write index is defined|only write ops with an op_type of create|pipeline with id \[|Validation Failed)`)

	// An ingest pipeline's failures come with status 500. These mean that a processor refused the document: fail, dissect and script.
	refusalKinds = []string{"fail_processor_exception", "find_match", "script_exception"}
	// These mean that a processor met a value that it did not expect, as sort and join do with a null, or that the server has a bug.
	crashKinds = []string{
		"null_pointer_exception", "class_cast_exception", "arithmetic_exception", "date_time_exception",
		"index_out_of_bounds_exception", "array_index_out_of_bounds_exception", "string_index_out_of_bounds_exception",
	}
	// A value can make grok take too long, and so can a pause of the server.
	grokTimeout = regexp.MustCompile(`^grok pattern matching was interrupted`)
	// These are mistakes in the pipeline, which come with status 500 too.
	brokenPipeline = regexp.MustCompile(`^(Pipeline processor configured for non-existent pipeline|Cycle detected for pipeline)`)
)

func passing(status int) bool {
	return status == http.StatusTooManyRequests || status == http.StatusRequestTimeout || status >= 500
}

func (r result) outcome(deletes bool) outcome {
	switch {
	case r.status == http.StatusOK || r.status == http.StatusCreated:
		return written
	case r.status == http.StatusConflict && r.kind == "version_conflict_engine_exception":
		return written // A later change is there, or the first document.
	case r.status == http.StatusNotFound && deletes && (r.kind == "" || r.kind == "index_not_found_exception"):
		return written
	case r.status == http.StatusInternalServerError && !deletes:
		return r.outcomeOfServerError()
	case passing(r.status):
		return retry
	case r.status != http.StatusBadRequest || slices.Contains(setupKinds, r.kind) || setupReason.MatchString(r.reason):
		return hold
	}
	return reject
}

// outcomeOfServerError retries whatever is not known to come from the document.
func (r result) outcomeOfServerError() outcome {
	switch {
	case slices.Contains(refusalKinds, r.kind):
		return reject
	case slices.Contains(crashKinds, r.kind) || grokTimeout.MatchString(r.reason):
		return suspect
	case brokenPipeline.MatchString(r.reason):
		return hold
	}
	return retry
}

var (
	// What is known to hold names and no values. Both servers may put a position first.
	harmless = regexp.MustCompile(`^(?:\[\d+:\d+\] )?(failed to parse field \[[^\]]*\] of type \[\w+\]|mapping set to strict, dynamic introduction of \[[^\]]*\]|object mapping for \[[^\]]*\]|mapper \[[^\]]*\] cannot be changed|Field \[[^\]]*\] is a metadata field|Limit of [a-z ]+ \[\d+\]|Document contains at least one immense term in field="[^"]*")`)
	// These are about the index or the user, never a document.
	quotableKinds = []string{"cluster_block_exception", "security_exception", "index_not_found_exception"}
)

// String leaves out whatever may be a row's contents.
func (r result) String() string {
	text := strings.TrimSpace(fmt.Sprintf("%d %.100s", r.status, r.kind))
	if slices.Contains(refusalKinds, r.kind) { // The reason may be all the document's own text.
		return text + ": the index's ingest pipeline refused the document"
	}
	if start := cmp.Or(grokTimeout.FindString(r.reason), brokenPipeline.FindString(r.reason)); start != "" {
		return text + ": " + start
	}
	if part := harmless.FindStringSubmatch(r.reason); part != nil {
		return fmt.Sprintf("%s: %.300s", text, part[1])
	}
	if slices.Contains(quotableKinds, r.kind) || setupReason.MatchString(r.reason) {
		withoutID, _, _ := strings.Cut(r.reason, " document id ")
		return fmt.Sprintf("%s: %.300s", text, withoutID)
	}
	return text
}

func textAt(object []byte, name string) string {
	if token := jsonscan.Lookup(object, name); token != nil {
		return string(jsonscan.AppendText(nil, token))
	}
	return ""
}

// describe puts the refusal of a whole request into words.
func describe(status int, answer []byte) string {
	text := fmt.Sprint(status, " ", http.StatusText(status))
	if answer = trimmed(answer); answer != nil {
		if kind := textAt(jsonscan.Lookup(answer, "error"), "type"); kind != "" {
			return fmt.Sprintf("%s, %.100s", text, kind)
		}
	}
	return text
}

// trimmed returns an answer as a JSON token, or nil if it is none.
func trimmed(answer []byte) []byte {
	if jsonscan.Validate(answer) != nil {
		return nil
	}
	return bytes.TrimSpace(answer)
}

// resultOf reads {"action": {"status": ..., "error": ...}}.
func resultOf(element []byte) (r result) {
	for _, members := range jsonscan.Members(element) {
		status, _ := jsonscan.Int(jsonscan.Lookup(members, "status"))
		failure := jsonscan.Lookup(members, "error")
		r = result{int(status), textAt(failure, "type"), textAt(failure, "reason"), jsonscan.Lookup(members, "_index")}
	}
	return r
}

var errNotBulk = errors.New("the answer from opensearch.url is not one result for each document; is the server OpenSearch or Elasticsearch?")

// readItems acts on each item's result. It returns the items to send again, and why.
func (d *delivery) readItems(ctx context.Context, items []*item, answer []byte) (again []*item, cause string, err error) {
	for element := range jsonscan.Elements(jsonscan.Lookup(trimmed(answer), "items")) {
		if len(items) == 0 {
			return nil, "", errNotBulk
		}
		it, r := items[0], resultOf(element)
		items = items[1:]
		verdict := r.outcome(it.deletes)
		if verdict == suspect {
			if it.crashes++; it.crashes == maxCrashes {
				verdict = reject
			}
		}
		switch verdict {
		case written:
			if it.needsOneIndex() && r.index != nil && !jsonscan.Equal(r.index, it.index()) {
				if err := d.checkIndex(ctx, it.index(), string(jsonscan.AppendText(nil, r.index))); err != nil {
					return nil, "", err
				}
			}
		case retry, suspect:
			if again = append(again, it); cause == "" {
				cause = r.String()
			}
		case reject:
			d.refusals = append(d.refusals, refusal{it, ReasonRejected, "OpenSearch answered " + r.String()})
		case hold:
			return nil, "", rpc.Errorf(codes.FailedPrecondition, "OPENSEARCH_REFUSED", "OpenSearch refuses writes to index %s: %v", it.index(), r)
		}
	}
	if len(items) > 0 {
		return nil, "", errNotBulk
	}
	return again, cause, nil
}
