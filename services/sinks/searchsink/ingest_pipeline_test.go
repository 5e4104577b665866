package searchsink

import (
	"fmt"
	"strings"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// The responses with status 500 are copied from OpenSearch 3.5.
func TestServerErrorIsADeadLetterOnlyIfTheDocumentCausesIt(t *testing.T) {
	for _, c := range []struct {
		status            int
		errorType, reason string
		failures          int
		want              outcome
	}{
		{500, "fail_processor_exception", "bad SECRET", 1, outcomeReject},
		{500, "fail_processor_exception", "Validation Failed: SECRET", 1, outcomeReject},
		{500, "fail_processor_exception", "object mapping for [SECRET]", 1, outcomeReject},
		{500, "find_match", "Unable to find match for dissect pattern: %{x} - %{y} against source: SECRET", 1, outcomeReject},
		{500, "null_pointer_exception", "", maxAmbiguousFailures, outcomeReject},
		{500, "null_pointer_exception", "", maxAmbiguousFailures - 1, outcomeRetry},
		{500, "class_cast_exception", "class java.lang.String cannot be cast to class java.lang.Integer", maxAmbiguousFailures, outcomeReject},
		{500, "runtime_exception", "grok pattern matching was interrupted after [1000] ms", maxAmbiguousFailures, outcomeReject},
		{500, "runtime_exception", "grok pattern matching was interrupted after [1000] ms", 1, outcomeRetry},
		{500, "illegal_state_exception", "Pipeline processor configured for non-existent pipeline [SECRET]", 1, outcomeHoldFlow},
		{500, "illegal_state_exception", "Cycle detected for pipeline: p", 1, outcomeHoldFlow},
		{500, "node_closed_exception", "node closed", maxAmbiguousFailures, outcomeRetry},
		{500, "i_o_exception", "No space left on device", maxAmbiguousFailures, outcomeRetry},
		{503, "unavailable_shards_exception", "primary shard is not active", maxAmbiguousFailures, outcomeRetry},
	} {
		t.Run(c.errorType, func(t *testing.T) {
			t.Parallel()
			f, sent := newFixture(t), 0
			f.search.Intercept = func(item testbed.BulkItem) (int, string) {
				if item.ID != "b" || sent == c.failures {
					return 0, ""
				}
				sent++
				return c.status, fmt.Sprintf(`{"type":%q,"reason":%q}`, c.errorType, c.reason)
			}
			letters, err := f.beginStream(1, 0).tryWrite(newWrite(0, "a", `{}`), newWrite(1, "b", `{}`))
			got := outcomeWritten
			switch documents := len(f.search.Documents("")); {
			case err != nil:
				got = outcomeHoldFlow
			case len(letters) == 1 && letters[0].Offset == 1 && documents == 1:
				got = outcomeReject
			case len(letters) == 0 && documents == 2:
				got = outcomeRetry
			}
			if message := fmt.Sprint(err, letters); got != c.want || strings.Contains(message, "SECRET") {
				t.Errorf("outcome %d, want %d, with %s", got, c.want, message)
			}
		})
	}
}
