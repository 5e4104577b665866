package testbed

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
)

// Search is an OpenSearch: either a real Server or a Fake.
type Search struct {
	URL    string
	Server *Server
	Fake   *FakeSearch
}

// NewSearch starts a real OpenSearch with further settings, or a fake one, as SHUNT_TEST_SERVERS says.
func NewSearch(t testing.TB, settings ...string) *Search {
	t.Helper()
	if Real() {
		server := StartOpenSearch(t, settings...)
		return &Search{URL: server.URL(), Server: server}
	}
	fake := &FakeSearch{}
	server := httptest.NewServer(fake)
	t.Cleanup(server.Close)
	return &Search{URL: server.URL, Fake: fake}
}

// Call sends a request to a real server, repeats the request until it succeeds, and returns the response's body.
func (s *Search) Call(t testing.TB, method, path, body string) (response []byte) {
	t.Helper()
	Eventually(t, method+" "+path, func() error {
		req, err := http.NewRequestWithContext(t.Context(), method, s.URL+path, strings.NewReader(body))
		check(t, err)
		req.Header.Set("Content-Type", "application/json")
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if response, err = io.ReadAll(resp.Body); err == nil && resp.StatusCode >= 300 {
			return fmt.Errorf("%s: %s", resp.Status, response)
		}
		return err
	})
	return response
}

// Documents returns the documents, at most 10,000, of the indexes that start with prefix, by "index/id".
func (s *Search) Documents(t testing.TB, prefix string) map[string]string {
	t.Helper()
	if s.Fake != nil {
		return s.Fake.Documents(prefix)
	}
	s.Call(t, http.MethodGet, "/_cluster/health?wait_for_status=yellow&wait_for_no_initializing_shards=true", "")
	s.Call(t, http.MethodPost, "/"+prefix+"*/_refresh", "")
	var response struct {
		Hits struct {
			Total struct{ Value int }
			Hits  []struct {
				Index  string          `json:"_index"`
				ID     string          `json:"_id"`
				Source json.RawMessage `json:"_source"`
			}
		}
	}
	check(t, json.Unmarshal(s.Call(t, http.MethodGet, "/"+prefix+"*/_search?size=10000&track_total_hits=true&allow_partial_search_results=false", ""), &response))
	documents := map[string]string{}
	for _, hit := range response.Hits.Hits {
		documents[hit.Index+"/"+hit.ID] = string(hit.Source)
	}
	if len(documents) != response.Hits.Total.Value {
		t.Fatalf("read %d of %d documents", len(documents), response.Hits.Total.Value)
	}
	return documents
}

// FakeSearch serves OpenSearch's bulk API from memory, with OpenSearch's rules for document
// versions. The zero value is ready to use.
type FakeSearch struct {
	// Intercept, if set, may give an item's result: a status and an error object. The item is then not
	// applied. With a status of 0, the item is applied as usual. Set Intercept before the first request.
	Intercept func(BulkItem) (status int, failure string)

	// HideAliases refuses requests for aliases, as OpenSearch does for a user who may only
	// write. Set it before the first request.
	HideAliases bool

	mu      sync.Mutex
	stored  map[string]BulkItem
	aliases map[string]Alias
}

// Alias points at one or more indexes. Writes to the alias go to the last index.
type Alias struct {
	Indexes []string
	// IsWriteIndex sets is_write_index on the last index. An alias with several indexes needs that setting.
	IsWriteIndex bool
}

// SetAlias creates or replaces an alias. On a real server, it also creates the indexes that are missing.
func (s *Search) SetAlias(t testing.TB, name string, alias Alias) {
	t.Helper()
	if s.Fake != nil {
		s.Fake.SetAlias(name, alias)
		return
	}
	existing := string(s.Call(t, http.MethodGet, "/_aliases", ""))
	var actions []string
	if strings.Contains(existing, fmt.Sprintf("%q", name)) {
		var before map[string]any
		check(t, json.Unmarshal(s.Call(t, http.MethodGet, "/_alias/"+name, ""), &before))
		for index := range before {
			if !slices.Contains(alias.Indexes, index) {
				actions = append(actions, fmt.Sprintf(`{"remove":{"index":%q,"alias":%q}}`, index, name))
			}
		}
	}
	for i, index := range alias.Indexes {
		if !strings.Contains(existing, fmt.Sprintf("%q", index)) {
			s.Call(t, http.MethodPut, "/"+index, "")
		}
		actions = append(actions, fmt.Sprintf(`{"add":{"index":%q,"alias":%q%s}}`, index, name, alias.setting(i, ",")))
	}
	s.Call(t, http.MethodPost, "/_aliases", `{"actions":[`+strings.Join(actions, ",")+"]}")
}

// setting returns prefix followed by the JSON member is_write_index of the i-th index. It
// returns "" unless IsWriteIndex is set.
func (a Alias) setting(i int, prefix string) string {
	if !a.IsWriteIndex {
		return ""
	}
	return fmt.Sprintf(`%s"is_write_index":%t`, prefix, i == len(a.Indexes)-1)
}

// SetAlias makes or replaces an alias.
func (f *FakeSearch) SetAlias(name string, alias Alias) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.aliases == nil {
		f.aliases = map[string]Alias{}
	}
	f.aliases[name] = alias
}

func (f *FakeSearch) serveAlias(w http.ResponseWriter, name string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var members []string
	for i, index := range f.aliases[name].Indexes {
		members = append(members, fmt.Sprintf(`%q:{"aliases":{%q:{%s}}}`, index, name, f.aliases[name].setting(i, "")))
	}
	switch {
	case f.HideAliases:
		http.Error(w, `{"error":{"type":"security_exception"}}`, http.StatusForbidden)
	case len(members) == 0:
		http.Error(w, `{"error":"alias missing","status":404}`, http.StatusNotFound)
	default:
		_, _ = fmt.Fprintf(w, "{%s}", strings.Join(members, ",")) // The client may be gone.
	}
}

// BulkItem is one action of a bulk request. Source is empty for a delete.
type BulkItem struct {
	Action, Source string
	Index          string `json:"_index"`
	ID             string `json:"_id"`
	Version        int64  `json:"version"`
	VersionType    string `json:"version_type"`
}

func (f *FakeSearch) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if name, found := strings.CutPrefix(r.URL.Path, "/_alias/"); found {
		f.serveAlias(w, name)
		return
	}
	body, err := io.ReadAll(r.Body)
	items, wellFormed := parseBulk(body)
	if err != nil || !wellFormed || r.URL.Path != "/_bulk" {
		http.Error(w, `{"error":{"type":"illegal_argument_exception"}}`, http.StatusBadRequest)
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	results := make([]string, len(items))
	for i, item := range items {
		if indexes := f.aliases[item.Index].Indexes; len(indexes) > 0 {
			item.Index = indexes[len(indexes)-1]
		}
		status, failure := f.apply(item)
		if failure != "" {
			failure = `,"error":` + failure
		}
		results[i] = fmt.Sprintf(`{%q:{"_index":%q,"status":%d%s}}`, item.Action, item.Index, status, failure)
	}
	_, _ = fmt.Fprintf(w, `{"items":[%s]}`, strings.Join(results, ",")) // The client may be gone.
}

func parseBulk(body []byte) (items []BulkItem, wellFormed bool) {
	lines := bufio.NewScanner(bytes.NewReader(body))
	lines.Buffer(nil, len(body)+1)
	for lines.Scan() {
		var line map[string]BulkItem
		if json.Unmarshal(lines.Bytes(), &line) != nil || len(line) != 1 {
			return nil, false
		}
		for action, item := range line {
			if item.Action = action; action != "delete" && lines.Scan() {
				item.Source = lines.Text()
			}
			if item.ID == "" || len(item.ID) > 512 || action != "delete" && !json.Valid([]byte(item.Source)) {
				return nil, false
			}
			items = append(items, item)
		}
	}
	return items, bytes.HasSuffix(body, []byte("\n"))
}

func (f *FakeSearch) apply(item BulkItem) (status int, failure string) {
	if f.Intercept != nil {
		if status, failure = f.Intercept(item); status != 0 {
			return status, failure
		}
	}
	name := item.Index + "/" + item.ID
	old := f.stored[name]
	if item.Action == "create" && old.Source != "" || item.VersionType == "external_gte" && item.Version < old.Version {
		return http.StatusConflict, `{"type":"version_conflict_engine_exception"}`
	}
	if f.stored == nil {
		f.stored = map[string]BulkItem{}
	}
	if f.stored[name] = item; item.Source == "" && old.Source == "" {
		return http.StatusNotFound, ""
	}
	return http.StatusOK, ""
}

// ForgetDeletes drops the versions of deleted documents, as OpenSearch does after index.gc_deletes.
func (f *FakeSearch) ForgetDeletes() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for name, item := range f.stored {
		if item.Source == "" {
			delete(f.stored, name)
		}
	}
}

// Documents returns the documents of the indexes that start with prefix, by "index/id".
func (f *FakeSearch) Documents(prefix string) map[string]string {
	f.mu.Lock()
	defer f.mu.Unlock()
	documents := map[string]string{}
	for name, item := range f.stored {
		if item.Source != "" && strings.HasPrefix(name, prefix) {
			documents[name] = item.Source
		}
	}
	return documents
}
