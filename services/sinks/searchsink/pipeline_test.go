package searchsink

import (
	"fmt"
	"strings"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// The answers with status 500 are those of OpenSearch 3.5.
func TestServerErrorIsADeadLetterOnlyIfTheDocumentCausesIt(t *testing.T) {
	for _, c := range []struct {
		status       int
		kind, reason string
		failures     int
		want         outcome
	}{
		{500, "fail_processor_exception", "bad SECRET", 1, reject},
		{500, "fail_processor_exception", "Validation Failed: SECRET", 1, reject},
		{500, "fail_processor_exception", "object mapping for [SECRET]", 1, reject},
		{500, "find_match", "Unable to find match for dissect pattern: %{x} - %{y} against source: SECRET", 1, reject},
		{500, "null_pointer_exception", "", maxCrashes, reject},
		{500, "null_pointer_exception", "", maxCrashes - 1, retry},
		{500, "class_cast_exception", "class java.lang.String cannot be cast to class java.lang.Integer", maxCrashes, reject},
		{500, "runtime_exception", "grok pattern matching was interrupted after [1000] ms", maxCrashes, reject},
		{500, "runtime_exception", "grok pattern matching was interrupted after [1000] ms", 1, retry},
		{500, "illegal_state_exception", "Pipeline processor configured for non-existent pipeline [SECRET]", 1, hold},
		{500, "illegal_state_exception", "Cycle detected for pipeline: p", 1, hold},
		{500, "node_closed_exception", "node closed", maxCrashes, retry},
		{500, "i_o_exception", "No space left on device", maxCrashes, retry},
		{503, "unavailable_shards_exception", "primary shard is not active", maxCrashes, retry},
	} {
		t.Run(c.kind, func(t *testing.T) {
			t.Parallel()
			w, sent := newWorld(t), 0
			w.fake.Intercept = func(item testbed.BulkItem) (int, string) {
				if item.ID != "b" || sent == c.failures {
					return 0, ""
				}
				sent++
				return c.status, fmt.Sprintf(`{"type":%q,"reason":%q}`, c.kind, c.reason)
			}
			letters, err := w.open(1, 0).try(put(0, "a", `{}`), put(1, "b", `{}`))
			got := written
			switch documents := len(w.fake.Documents("")); {
			case err != nil:
				got = hold
			case len(letters) == 1 && letters[0].Offset == 1 && documents == 1:
				got = reject
			case len(letters) == 0 && documents == 2:
				got = retry
			}
			if said := fmt.Sprint(err, letters); got != c.want || strings.Contains(said, "SECRET") {
				t.Errorf("outcome %d, want %d, with %s", got, c.want, said)
			}
		})
	}
}
