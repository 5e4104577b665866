package searchsink

import (
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

func TestEachResponseIsADeadLetterARetryOrAHold(t *testing.T) {
	for _, c := range []struct {
		status            int
		errorType, reason string
		want              outcome
		wantText          string
	}{
		{400, "mapper_parsing_exception", "failed to parse field [age] of type [long] in document with id 'b'. Preview of field's value: 'SECRET'", outcomeReject, "field [age] of type [long]"},
		{400, "document_parsing_exception", "[1:8] failed to parse field [age] of type [long] in document with id 'b'. Preview of field's value: 'SECRET'", outcomeReject, "field [age]"},
		{400, "mapper_parsing_exception", "failed to parse: SECRET no write index is defined", outcomeReject, "mapper_parsing_exception"},
		{400, "illegal_argument_exception", `Document contains at least one immense term in field="f" (whose UTF8 encoding is longer than the max length 32766): SECRET`, outcomeReject, `field="f"`},
		{400, "illegal_argument_exception", "Limit of total fields [1000] has been exceeded", outcomeReject, "Limit of total fields"},
		{429, "es_rejected_execution_exception", "rejected execution of SECRET", outcomeRetry, ""},
		{429, "cluster_block_exception", "index [i] blocked by: [TOO_MANY_REQUESTS/12/disk usage exceeded flood-stage watermark]", outcomeRetry, ""},
		{503, "unavailable_shards_exception", "primary shard is not active, request: SECRET", outcomeRetry, ""},
		{403, "cluster_block_exception", "index [i] blocked by: [FORBIDDEN/8/index write (api)];", outcomeHoldFlow, "index write (api)"},
		{403, "security_exception", "no permissions for [indices:data/write/index]", outcomeHoldFlow, "no permissions"},
		{404, "index_not_found_exception", "no such index [i] and [action.auto_create_index] is [false]", outcomeHoldFlow, "auto_create_index"},
		{400, "index_closed_exception", "closed", outcomeHoldFlow, "closed"},
		{400, "validation_exception", "Validation Failed: 1: this action would add [2] total shards", outcomeHoldFlow, "total shards"},
		{400, "illegal_argument_exception", "Validation Failed: 1: this action would add [2] shards", outcomeHoldFlow, "shards"},
		{400, "illegal_argument_exception", "no write index is defined for alias [i]", outcomeHoldFlow, "alias"},
		{400, "illegal_argument_exception", "only write ops with an op_type of create are allowed in data streams", outcomeHoldFlow, "data streams"},
		{400, "illegal_argument_exception", "pipeline with id [x] does not exist", outcomeHoldFlow, "pipeline"},
	} {
		t.Run(fmt.Sprint(c.status, c.errorType), func(t *testing.T) {
			f, sent := newFixture(t), map[string]int{}
			f.search.Intercept = func(item testbed.BulkItem) (int, string) {
				if sent[item.ID]++; item.ID != "b" || sent["b"] > 1 {
					return 0, ""
				}
				return c.status, fmt.Sprintf(`{"type":%q,"reason":%q}`, c.errorType, c.reason)
			}
			letters, err := f.beginStream(1, 0).tryWrite(newWrite(0, "a", `{}`), newWrite(1, "b", `{}`), newWrite(2, "c", `{}`))
			documents, got := f.search.Documents(""), outcomeWritten
			switch {
			case err != nil && len(letters) == 0:
				got = outcomeHoldFlow
			case len(letters) == 1 && letters[0].Offset == 1 && letters[0].Route == "r" && len(documents) == 2:
				got = outcomeReject
			case len(letters) == 0 && len(documents) == 3 && sent["a"] == 1:
				got = outcomeRetry
			}
			if message := fmt.Sprint(err, letters); got != c.want || !strings.Contains(message, c.wantText) || strings.Contains(message, "SECRET") {
				t.Errorf("outcome %d, want %d, with %s", got, c.want, message)
			}
		})
	}
}

func TestAWholeRequestsFailureIsNeverADeadLetter(t *testing.T) {
	for _, c := range []struct {
		status         int
		body, wantText string
	}{
		{429, "", ""},
		{502, "<html>", ""},
		{401, `{"error":{"type":"security_exception"}}`, "api_key"},
		{400, "", "opensearch.url"},
		{302, "", "302"},
		{200, "<html>", "one result for each"},
		{200, `{"items":[{"index":{"status":200}}]}`, "one result for each"},
		{200, `{"items":[{},{}]}`, "refuses"},
	} {
		f := newFixture(t)
		var calls atomic.Int32
		f.interceptHTTP = func(out http.ResponseWriter, _ *http.Request) bool {
			if calls.Add(1) > 1 {
				return false
			}
			out.Header().Set("Location", "/_bulk")
			out.WriteHeader(c.status)
			_, _ = io.WriteString(out, c.body)
			return true
		}
		letters, err := f.beginStream(1, 0).tryWrite(newWrite(0, "a", `{}`), newWrite(1, "b", `{}`))
		if len(letters) > 0 || (err == nil) != (c.wantText == "") || !strings.Contains(fmt.Sprint(err), c.wantText) {
			t.Errorf("%d %s: gave %v and %v", c.status, c.body, letters, err)
		} else if err == nil {
			f.expectDocuments(map[string]string{"i/a": `{}`, "i/b": `{}`})
		}
	}
}

func TestRetriesEndWithTheLease(t *testing.T) {
	f := newFixture(t)
	f.client.lease = 200 * time.Millisecond
	f.search.Intercept = func(testbed.BulkItem) (int, string) { return 429, `{"type":"rejected_execution_exception"}` }
	if letters, err := f.beginStream(1, 0).tryWrite(newWrite(0, "a", `{}`)); err == nil || len(letters) > 0 {
		t.Errorf("gave %v and %v", letters, err)
	}
}

func TestADeadLetterIsRepeatedUntilKafkaHasIt(t *testing.T) {
	f := newFixture(t)
	f.search.Intercept = func(testbed.BulkItem) (int, string) { return 400, `{"type":"mapper_parsing_exception"}` }
	for range 2 {
		s := f.beginStream(1, 0)
		if letters := s.mustWrite(newWrite(0, "a", `{}`), newWrite(0, "b", `{}`)); len(letters) != 1 {
			t.Fatalf("one record gave the dead letters %v", letters)
		}
		s.mustWrite(newWrite(1, "c", `{}`))
	}
}

func TestOnlyADocumentThatIsTooLargeByItselfIsADeadLetter(t *testing.T) {
	f := newFixture(t)
	f.interceptHTTP = func(out http.ResponseWriter, r *http.Request) bool {
		if r.ContentLength > 3<<20 {
			_, _ = io.Copy(io.Discard, r.Body)
			out.WriteHeader(http.StatusRequestEntityTooLarge)
		}
		return r.ContentLength > 3<<20
	}
	var writes []write
	for i, size := range []int{2 << 20, 2 << 20, 4 << 20, 1, 2 << 20} {
		writes = append(writes, newWrite(int64(i), fmt.Sprint(i), `{"s":"`+strings.Repeat("x", size)+`"}`))
	}
	letters := f.beginStream(1, 0).mustWrite(writes...)
	if len(letters) != 1 || letters[0].Offset != 2 || letters[0].Reason != reasonTooLarge || len(f.search.Documents("")) != 4 {
		t.Errorf("%d documents, and the dead letters %v", len(f.search.Documents("")), letters)
	}
}

func TestUsersTextCannotAlterTheRequest(t *testing.T) {
	f := newFixture(t)
	odd := "\"}}\n{\"delete\":{\"_index\":\"i\",\"_id\":\"a\",\"version\":1\\"
	good := []write{newWrite(0, "a", "{\r\n \"n\": 1\n}"), newWrite(0, odd, `{}`), newWrite(0, odd+"2", `{}`), newWrite(1, strings.Repeat("键", 170)+"ab", `{}`)}
	bad := []write{newWrite(2, "", `{}`), newWrite(3, strings.Repeat("键", 171), `{}`), newWrite(4, "\xff", `{}`), newWrite(5, "b", `5`)}
	for _, index := range []string{"<i-{now/d}>", "i,j", "i*", ".security", "remote:i", "I", "_all", "i\n", strings.Repeat("i", 256)} {
		bad = append(bad, write{offset: int64(len(bad) + 2), index: index, id: "a", value: `{}`})
	}
	if letters := f.beginStream(1, 0).mustWrite(append(good, bad...)...); len(letters) != len(bad) {
		t.Errorf("%d dead letters, want %d", len(letters), len(bad))
	}
	f.expectDocuments(map[string]string{"i/a": "{\r  \"n\": 1 }", "i/" + odd: `{}`, "i/" + odd + "2": `{}`, "i/" + good[3].id: `{}`})
}

func TestCredentialsGoOnlyToATrustedServer(t *testing.T) {
	f := newFixture(t)
	var got atomic.Value
	f.interceptHTTP = func(_ http.ResponseWriter, r *http.Request) bool {
		got.Store(r.Header.Get("Authorization"))
		return false
	}
	server := httptest.NewTLSServer(f)
	defer server.Close()
	ca := filepath.Join(t.TempDir(), "ca.pem")
	f.must(os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))

	f.connect(fmt.Sprintf("{url: %q, api_key: a2V5}", server.URL))
	if _, err := f.beginStream(1, 0).tryWrite(newWrite(0, "a", `{}`)); err == nil || got.Load() != nil {
		t.Fatalf("an unknown certificate gave %v", err)
	}
	for credentials, want := range map[string]string{"api_key: a2V5": "ApiKey a2V5", "username: u, password: p": "Basic dTpw"} {
		f.connect(fmt.Sprintf("{url: %q, tls: {ca_file: %q}, %s}", server.URL+"/", ca, credentials))
		if f.beginStream(1, 0).mustWrite(newWrite(0, "a", `{}`)); got.Load() != want {
			t.Errorf("Authorization is %q, want %q", got.Load(), want)
		}
	}
}
