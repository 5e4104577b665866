package searchsink

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

const (
	// aliasInterval is how long the listing of an alias is cached. An alias can gain an
	// index while its writes still go to the same index, so bulk responses don't show every change.
	aliasInterval = 10 * time.Second
	aliasTimeout  = 5 * time.Second
	// maxIndexNames limits how many names of plain indexes are cached, because index names may be made from rows.
	maxIndexNames = 10_000
)

// A rollover ends the new index's name in a count of six digits. The two zeros distinguish a count from a
// date such as 202601.
var rolloverCount = regexp.MustCompile(`-00(\d{4})$`)

// aliasCache remembers which indexes are behind each name whose documents are updated or deleted.
// An alias writes to one index only, so an update or a delete would miss a document in any other index of the alias.
type aliasCache struct {
	mu     sync.Mutex
	byName map[string]*aliasInfo
}

// aliasInfo is what is known about one name, which may be an alias or a plain index.
type aliasInfo struct {
	aliasListing
	listedAt time.Time
	// writeIndex is the index that took the name's last accepted write. It is empty until a write goes to an
	// index of another name.
	writeIndex string
	// refused says that the last check found a problem.
	refused bool
}

// aliasListing is the server's description of an alias. It is empty for a plain index, and for a user who
// may not read aliases.
type aliasListing struct {
	indexes       []string
	hasWriteIndex bool
}

// problem says why the documents behind the name cannot be updated or deleted. It returns "" if they can.
// writtenIndex is the index that has just taken a write to the name. It is empty for the check before a write.
func (a *aliasInfo) problem(writtenIndex string) string {
	current := writtenIndex
	if writtenIndex == "" && len(a.indexes) == 1 {
		current = a.indexes[0]
	}
	switch count := rolloverCount.FindStringSubmatch(current); {
	case len(a.indexes) > 1:
		return fmt.Sprintf("points at %d indexes", len(a.indexes))
	case a.hasWriteIndex:
		return "has is_write_index, as one that rolls over does"
	case count != nil && count[1] > "0001":
		return fmt.Sprintf("has rolled over to %.255s", current)
	case writtenIndex != "" && a.writeIndex != "" && writtenIndex != a.writeIndex && !slices.Contains(a.indexes, writtenIndex):
		return fmt.Sprintf("has moved its writes from %.255s to %.255s (if that is a full copy, restart the publisher, or let Shunt's user read aliases)", a.writeIndex, writtenIndex)
	}
	return ""
}

// isStale says whether the server must be asked about the name again.
func (a *aliasInfo) isStale(writtenIndex string) bool {
	isAlias := len(a.indexes) > 0 || a.writeIndex != ""
	return a.listedAt.IsZero() || a.refused || writtenIndex != "" && writtenIndex != a.writeIndex || isAlias && time.Since(a.listedAt) > aliasInterval
}

// checkIndex fails if the documents behind a name may be in several indexes.
// writtenIndex is the index that has just taken a write to the name. It is empty for the check before a write.
func (c *client) checkIndex(ctx context.Context, name, writtenIndex string) error {
	c.aliases.mu.Lock()
	defer c.aliases.mu.Unlock()
	a := c.aliases.get(name)
	if !a.isStale(writtenIndex) {
		return nil
	}
	listed, err := c.listAlias(ctx, name)
	if err != nil {
		return rpc.Errorf(codes.Unavailable, "OPENSEARCH_BUSY", "asking OpenSearch whether %s is an alias: %v", name, err)
	}
	a.aliasListing, a.listedAt = listed, time.Now()
	problem := a.problem(writtenIndex)
	if a.refused = problem != ""; a.refused {
		return rpc.Errorf(codes.FailedPrecondition, "OPENSEARCH_ALIAS",
			"the OpenSearch alias %s %s, so updates would duplicate older documents and deletes would miss them; "+
				"set the route's opensearch.index to one index and run shunt offsets seek --to earliest --sinks opensearch, or give the route ops: [insert, snapshot]", name, problem)
	}
	if writtenIndex != "" {
		a.writeIndex = writtenIndex
	}
	return nil
}

// get returns the entry for a name, and adds an empty entry if there is none. The caller holds the lock.
func (cache *aliasCache) get(name string) *aliasInfo {
	if a := cache.byName[name]; a != nil {
		return a
	}
	if cache.byName == nil {
		cache.byName = map[string]*aliasInfo{}
	}
	if len(cache.byName) >= maxIndexNames {
		maps.DeleteFunc(cache.byName, func(_ string, a *aliasInfo) bool { return a.writeIndex == "" })
	}
	cache.byName[name] = &aliasInfo{}
	return cache.byName[name]
}

// listAlias asks the server about a name. The response is {"index": {"aliases": {"name": {"is_write_index": true}}}}.
func (c *client) listAlias(ctx context.Context, name string) (l aliasListing, err error) {
	ctx, cancel := context.WithTimeout(ctx, aliasTimeout)
	defer cancel()
	status, response, err := c.do(ctx, http.MethodGet, "/_alias/"+url.PathEscape(name), nil, 0)
	switch {
	case err != nil:
		return l, err
	case isTransient(status):
		return l, fmt.Errorf("the answer is %s", describeFailure(status, response))
	case status != http.StatusOK:
		return l, nil
	}
	for index, settings := range jsonscan.Members(validJSON(response)) {
		if alias := jsonscan.Lookup(jsonscan.Lookup(settings, "aliases"), name); alias != nil {
			l.indexes = append(l.indexes, string(jsonscan.AppendText(nil, index)))
			l.hasWriteIndex = l.hasWriteIndex || stringMember(alias, "is_write_index") == "true"
		}
	}
	return l, nil
}
