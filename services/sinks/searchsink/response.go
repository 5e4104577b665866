package searchsink

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
)

// itemResult is the server's response to one item of a bulk request. Its reason may quote the document.
type itemResult struct {
	status            int
	errorType, reason string
	// index is the quoted JSON name of the index that handled the item. For an alias, that is the index behind the alias.
	index []byte
}

// outcome says what Shunt does with an item after the server's response.
type outcome uint8

const (
	// outcomeWritten means that the item needs no more work.
	outcomeWritten outcome = iota
	// outcomeRetry sends the item again. It is for a server that is busy.
	outcomeRetry
	// outcomeHoldFlow ends the stream with an error. It is for a problem that the server's operator must fix.
	outcomeHoldFlow
	// outcomeReject makes a dead letter. It is for a document that can never be written.
	outcomeReject
	// outcomeRetryThenReject is for a failure that either the document or the server may have caused. See maxAmbiguousFailures.
	outcomeRetryThenReject
)

// maxAmbiguousFailures is the number of results with outcomeRetryThenReject at which a document is rejected.
const maxAmbiguousFailures = 3

var (
	// These errors come with status 400, but they are about the server's setup. Every document would get them,
	// so they reject no document.
	setupErrorTypes = []string{
		"index_closed_exception", "validation_exception", "routing_missing_exception", "index_creation_exception",
		"invalid_alias_name_exception", "invalid_index_template_exception", "action_request_validation_exception",
	}
	// setupReason finds such errors by their reason. It matches only the start of the reason, because later
	// parts may quote the document.
	setupReason = regexp.MustCompile(`^(no write index is defined|only write ops with an op_type of create|pipeline with id \[|Validation Failed)`)

	// The failures of an ingest pipeline come with status 500. These types mean that a fail, dissect or script
	// processor refused the document.
	processorRefusalTypes = []string{"fail_processor_exception", "find_match", "script_exception"}
	// These types mean either that the server has a bug, or that a processor met an unexpected value, as when
	// sort or join meets a null.
	processorCrashTypes = []string{
		"null_pointer_exception", "class_cast_exception", "arithmetic_exception", "date_time_exception",
		"index_out_of_bounds_exception", "array_index_out_of_bounds_exception", "string_index_out_of_bounds_exception",
	}
	// A grok processor can time out because of a value in the document, or because the server paused.
	grokTimeout = regexp.MustCompile(`^grok pattern matching was interrupted`)
	// These reasons are mistakes in the ingest pipeline's definition. They also come with status 500.
	brokenPipeline = regexp.MustCompile(`^(Pipeline processor configured for non-existent pipeline|Cycle detected for pipeline)`)
)

// isTransient says whether a request that failed with the HTTP status may succeed later.
func isTransient(status int) bool {
	return status == http.StatusTooManyRequests || status == http.StatusRequestTimeout || status >= 500
}

// outcome classifies the result. deletes says whether the item is a delete.
func (r itemResult) outcome(deletes bool) outcome {
	switch {
	case r.status == http.StatusOK || r.status == http.StatusCreated:
		return outcomeWritten
	case r.status == http.StatusConflict && r.errorType == "version_conflict_engine_exception":
		return outcomeWritten // The index has a later change, or already has the document of a first_seen route.
	case r.status == http.StatusNotFound && deletes && (r.errorType == "" || r.errorType == "index_not_found_exception"):
		return outcomeWritten
	case r.status == http.StatusInternalServerError && !deletes:
		return r.outcomeOfServerError()
	case isTransient(r.status):
		return outcomeRetry
	case r.status != http.StatusBadRequest || slices.Contains(setupErrorTypes, r.errorType) || setupReason.MatchString(r.reason):
		return outcomeHoldFlow
	}
	return outcomeReject
}

// outcomeOfServerError classifies a result with status 500. An unknown error is retried.
func (r itemResult) outcomeOfServerError() outcome {
	switch {
	case slices.Contains(processorRefusalTypes, r.errorType):
		return outcomeReject
	case slices.Contains(processorCrashTypes, r.errorType) || grokTimeout.MatchString(r.reason):
		return outcomeRetryThenReject
	case brokenPipeline.MatchString(r.reason):
		return outcomeHoldFlow
	}
	return outcomeRetry
}

var (
	// quotableReason matches the starts of reasons that are known to hold field names and no values.
	// Both OpenSearch and Elasticsearch may put a line and a column first.
	quotableReason = regexp.MustCompile(`^(?:\[\d+:\d+\] )?(failed to parse field \[[^\]]*\] of type \[\w+\]|mapping set to strict, dynamic introduction of \[[^\]]*\]|object mapping for \[[^\]]*\]|mapper \[[^\]]*\] cannot be changed|Field \[[^\]]*\] is a metadata field|Limit of [a-z ]+ \[\d+\]|Document contains at least one immense term in field="[^"]*")`)
	// The reasons of these errors are about the index or the user, and never about a document.
	quotableErrorTypes = []string{"cluster_block_exception", "security_exception", "index_not_found_exception"}
)

// String describes the result for errors and dead letters. It leaves out any text that may be a row's contents.
func (r itemResult) String() string {
	text := strings.TrimSpace(fmt.Sprintf("%d %.100s", r.status, r.errorType))
	if slices.Contains(processorRefusalTypes, r.errorType) { // The whole reason may be text from the document.
		return text + ": the index's ingest pipeline refused the document"
	}
	if start := cmp.Or(grokTimeout.FindString(r.reason), brokenPipeline.FindString(r.reason)); start != "" {
		return text + ": " + start
	}
	if part := quotableReason.FindStringSubmatch(r.reason); part != nil {
		return fmt.Sprintf("%s: %.300s", text, part[1])
	}
	if slices.Contains(quotableErrorTypes, r.errorType) || setupReason.MatchString(r.reason) {
		withoutID, _, _ := strings.Cut(r.reason, " document id ")
		return fmt.Sprintf("%s: %.300s", text, withoutID)
	}
	return text
}

// stringMember returns the value of a JSON object's member as text, or "" if the member is missing.
func stringMember(object []byte, name string) string {
	if token := jsonscan.Lookup(object, name); token != nil {
		return string(jsonscan.AppendText(nil, token))
	}
	return ""
}

// describeFailure describes the failure of a whole request, by its status and error type.
func describeFailure(status int, response []byte) string {
	text := fmt.Sprint(status, " ", http.StatusText(status))
	if response = validJSON(response); response != nil {
		if errorType := stringMember(jsonscan.Lookup(response, "error"), "type"); errorType != "" {
			return fmt.Sprintf("%s, %.100s", text, errorType)
		}
	}
	return text
}

// validJSON returns a response's body without the white space around it, or nil if the body is not JSON.
func validJSON(response []byte) []byte {
	if jsonscan.Validate(response) != nil {
		return nil
	}
	return bytes.TrimSpace(response)
}

// parseItemResult reads {"action": {"status": ..., "error": ...}}.
func parseItemResult(element []byte) (r itemResult) {
	for _, members := range jsonscan.Members(element) {
		status, _ := jsonscan.Int(jsonscan.Lookup(members, "status"))
		failure := jsonscan.Lookup(members, "error")
		r = itemResult{int(status), stringMember(failure, "type"), stringMember(failure, "reason"), jsonscan.Lookup(members, "_index")}
	}
	return r
}
