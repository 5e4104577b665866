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

func TestEachAnswerIsADeadLetterARetryOrAHold(t *testing.T) {
	for _, c := range []struct {
		status       int
		kind, reason string
		want         outcome
		shows        string
	}{
		{400, "mapper_parsing_exception", "failed to parse field [age] of type [long] in document with id 'b'. Preview of field's value: 'SECRET'", reject, "field [age] of type [long]"},
		{400, "document_parsing_exception", "[1:8] failed to parse field [age] of type [long] in document with id 'b'. Preview of field's value: 'SECRET'", reject, "field [age]"},
		{400, "mapper_parsing_exception", "failed to parse: SECRET no write index is defined", reject, "mapper_parsing_exception"},
		{400, "illegal_argument_exception", `Document contains at least one immense term in field="f" (whose UTF8 encoding is longer than the max length 32766): SECRET`, reject, `field="f"`},
		{400, "illegal_argument_exception", "Limit of total fields [1000] has been exceeded", reject, "Limit of total fields"},
		{429, "es_rejected_execution_exception", "rejected execution of SECRET", retry, ""},
		{429, "cluster_block_exception", "index [i] blocked by: [TOO_MANY_REQUESTS/12/disk usage exceeded flood-stage watermark]", retry, ""},
		{503, "unavailable_shards_exception", "primary shard is not active, request: SECRET", retry, ""},
		{403, "cluster_block_exception", "index [i] blocked by: [FORBIDDEN/8/index write (api)];", hold, "index write (api)"},
		{403, "security_exception", "no permissions for [indices:data/write/index]", hold, "no permissions"},
		{404, "index_not_found_exception", "no such index [i] and [action.auto_create_index] is [false]", hold, "auto_create_index"},
		{400, "index_closed_exception", "closed", hold, "closed"},
		{400, "validation_exception", "Validation Failed: 1: this action would add [2] total shards", hold, "total shards"},
		{400, "illegal_argument_exception", "Validation Failed: 1: this action would add [2] shards", hold, "shards"},
		{400, "illegal_argument_exception", "no write index is defined for alias [i]", hold, "alias"},
		{400, "illegal_argument_exception", "only write ops with an op_type of create are allowed in data streams", hold, "data streams"},
		{400, "illegal_argument_exception", "pipeline with id [x] does not exist", hold, "pipeline"},
	} {
		t.Run(fmt.Sprint(c.status, c.kind), func(t *testing.T) {
			w, sent := newWorld(t), map[string]int{}
			w.fake.Intercept = func(item testbed.BulkItem) (int, string) {
				if sent[item.ID]++; item.ID != "b" || sent["b"] > 1 {
					return 0, ""
				}
				return c.status, fmt.Sprintf(`{"type":%q,"reason":%q}`, c.kind, c.reason)
			}
			letters, err := w.open(1, 0).try(put(0, "a", `{}`), put(1, "b", `{}`), put(2, "c", `{}`))
			documents, got := w.fake.Documents(""), written
			switch {
			case err != nil && len(letters) == 0:
				got = hold
			case len(letters) == 1 && letters[0].Offset == 1 && letters[0].Route == "r" && len(documents) == 2:
				got = reject
			case len(letters) == 0 && len(documents) == 3 && sent["a"] == 1:
				got = retry
			}
			if said := fmt.Sprint(err, letters); got != c.want || !strings.Contains(said, c.shows) || strings.Contains(said, "SECRET") {
				t.Errorf("outcome %d, want %d, with %s", got, c.want, said)
			}
		})
	}
}

func TestAWholeRequestsFailureIsNeverADeadLetter(t *testing.T) {
	for _, c := range []struct {
		status      int
		body, shows string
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
		w := newWorld(t)
		var calls atomic.Int32
		w.front = func(out http.ResponseWriter, _ *http.Request) bool {
			if calls.Add(1) > 1 {
				return false
			}
			out.Header().Set("Location", "/_bulk")
			out.WriteHeader(c.status)
			_, _ = io.WriteString(out, c.body)
			return true
		}
		letters, err := w.open(1, 0).try(put(0, "a", `{}`), put(1, "b", `{}`))
		if len(letters) > 0 || (err == nil) != (c.shows == "") || !strings.Contains(fmt.Sprint(err), c.shows) {
			t.Errorf("%d %s: gave %v and %v", c.status, c.body, letters, err)
		} else if err == nil {
			w.expect(map[string]string{"i/a": `{}`, "i/b": `{}`})
		}
	}
}

func TestRetriesEndWithTheLease(t *testing.T) {
	w := newWorld(t)
	w.client.lease = 200 * time.Millisecond
	w.fake.Intercept = func(testbed.BulkItem) (int, string) { return 429, `{"type":"rejected_execution_exception"}` }
	if letters, err := w.open(1, 0).try(put(0, "a", `{}`)); err == nil || len(letters) > 0 {
		t.Errorf("gave %v and %v", letters, err)
	}
}

func TestADeadLetterIsRepeatedUntilKafkaHasIt(t *testing.T) {
	w := newWorld(t)
	w.fake.Intercept = func(testbed.BulkItem) (int, string) { return 400, `{"type":"mapper_parsing_exception"}` }
	for range 2 {
		s := w.open(1, 0)
		if letters := s.write(put(0, "a", `{}`), put(0, "b", `{}`)); len(letters) != 1 {
			t.Fatalf("one record gave the dead letters %v", letters)
		}
		s.write(put(1, "c", `{}`))
	}
}

func TestOnlyADocumentThatIsTooLargeByItselfIsADeadLetter(t *testing.T) {
	w := newWorld(t)
	w.front = func(out http.ResponseWriter, r *http.Request) bool {
		if r.ContentLength > 3<<20 {
			_, _ = io.Copy(io.Discard, r.Body)
			out.WriteHeader(http.StatusRequestEntityTooLarge)
		}
		return r.ContentLength > 3<<20
	}
	var writes []write
	for i, size := range []int{2 << 20, 2 << 20, 4 << 20, 1, 2 << 20} {
		writes = append(writes, put(int64(i), fmt.Sprint(i), `{"s":"`+strings.Repeat("x", size)+`"}`))
	}
	letters := w.open(1, 0).write(writes...)
	if len(letters) != 1 || letters[0].Offset != 2 || letters[0].Reason != ReasonTooLarge || len(w.fake.Documents("")) != 4 {
		t.Errorf("%d documents, and the dead letters %v", len(w.fake.Documents("")), letters)
	}
}

func TestUsersTextCannotAlterTheRequest(t *testing.T) {
	w := newWorld(t)
	odd := "\"}}\n{\"delete\":{\"_index\":\"i\",\"_id\":\"a\",\"version\":1\\"
	good := []write{put(0, "a", "{\r\n \"n\": 1\n}"), put(0, odd, `{}`), put(0, odd+"2", `{}`), put(1, strings.Repeat("键", 170)+"ab", `{}`)}
	bad := []write{put(2, "", `{}`), put(3, strings.Repeat("键", 171), `{}`), put(4, "\xff", `{}`), put(5, "b", `5`)}
	for _, index := range []string{"<i-{now/d}>", "i,j", "i*", ".security", "remote:i", "I", "_all", "i\n", strings.Repeat("i", 256)} {
		bad = append(bad, write{offset: int64(len(bad) + 2), index: index, id: "a", value: `{}`})
	}
	if letters := w.open(1, 0).write(append(good, bad...)...); len(letters) != len(bad) {
		t.Errorf("%d dead letters, want %d", len(letters), len(bad))
	}
	w.expect(map[string]string{"i/a": "{\r  \"n\": 1 }", "i/" + odd: `{}`, "i/" + odd + "2": `{}`, "i/" + good[3].id: `{}`})
}

func TestCredentialsGoOnlyToATrustedServer(t *testing.T) {
	w := newWorld(t)
	var got atomic.Value
	w.front = func(_ http.ResponseWriter, r *http.Request) bool {
		got.Store(r.Header.Get("Authorization"))
		return false
	}
	server := httptest.NewTLSServer(w)
	defer server.Close()
	ca := filepath.Join(t.TempDir(), "ca.pem")
	w.must(os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))

	w.dial(fmt.Sprintf("{url: %q, api_key: a2V5}", server.URL))
	if _, err := w.open(1, 0).try(put(0, "a", `{}`)); err == nil || got.Load() != nil {
		t.Fatalf("an unknown certificate gave %v", err)
	}
	for credentials, want := range map[string]string{"api_key: a2V5": "ApiKey a2V5", "username: u, password: p": "Basic dTpw"} {
		w.dial(fmt.Sprintf("{url: %q, tls: {ca_file: %q}, %s}", server.URL+"/", ca, credentials))
		if w.open(1, 0).write(put(0, "a", `{}`)); got.Load() != want {
			t.Errorf("Authorization is %q, want %q", got.Load(), want)
		}
	}
}
