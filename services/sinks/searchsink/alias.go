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
	// aliasInterval is how long an alias's listing is trusted. An alias can gain an index without moving its writes.
	aliasInterval = 10 * time.Second
	aliasTimeout  = 5 * time.Second
	// maxIndexNames bounds how many names that are no aliases are remembered, as names may come from rows.
	maxIndexNames = 10_000
)

// A rollover ends the new index's name in a count of six digits. The two zeros tell a count from a date.
var rolloverCount = regexp.MustCompile(`-00(\d{4})$`)

// aliases remembers what lies behind the names of indexes whose documents are updated or deleted.
// An alias writes to one index, so such documents must not lie in any other.
type aliases struct {
	mu     sync.Mutex
	byName map[string]*alias
}

// alias is what is known of one name.
type alias struct {
	listing
	asked time.Time
	// writeIndex is where the name's accepted writes went, if the name is not that index's own.
	writeIndex string
	refused    bool
}

// listing is the server's word on an alias. It is empty for an index, and for a user who may not read aliases.
type listing struct {
	indexes       []string
	hasWriteIndex bool
}

// fault says why documents behind the name cannot be updated or deleted, or is
// empty. took is the index that has just taken a write, or empty before a write.
func (a *alias) fault(took string) string {
	current := took
	if took == "" && len(a.indexes) == 1 {
		current = a.indexes[0]
	}
	switch count := rolloverCount.FindStringSubmatch(current); {
	case len(a.indexes) > 1:
		return fmt.Sprintf("points at %d indexes", len(a.indexes))
	case a.hasWriteIndex:
		return "has is_write_index, as one that rolls over does"
	case count != nil && count[1] > "0001":
		return fmt.Sprintf("has rolled over to %.255s", current)
	case took != "" && a.writeIndex != "" && took != a.writeIndex && !slices.Contains(a.indexes, took):
		return fmt.Sprintf("has moved its writes from %.255s to %.255s (if that is a full copy, restart the publisher, or let Shunt's user read aliases)", a.writeIndex, took)
	}
	return ""
}

func (a *alias) isStale(took string) bool {
	isAlias := len(a.indexes) > 0 || a.writeIndex != ""
	return a.asked.IsZero() || a.refused || took != "" && took != a.writeIndex || isAlias && time.Since(a.asked) > aliasInterval
}

// checkIndex fails if the documents behind a name may lie in several indexes. took is as for fault.
func (c *Client) checkIndex(ctx context.Context, name, took string) error {
	c.aliases.mu.Lock()
	defer c.aliases.mu.Unlock()
	a := c.aliases.of(name)
	if !a.isStale(took) {
		return nil
	}
	listed, err := c.listAlias(ctx, name)
	if err != nil {
		return rpc.Errorf(codes.Unavailable, "OPENSEARCH_BUSY", "asking OpenSearch whether %s is an alias: %v", name, err)
	}
	a.listing, a.asked = listed, time.Now()
	fault := a.fault(took)
	if a.refused = fault != ""; a.refused {
		return rpc.Errorf(codes.FailedPrecondition, "OPENSEARCH_ALIAS",
			"the OpenSearch alias %s %s, so updates would duplicate older documents and deletes would miss them; "+
				"set the route's opensearch.index to one index and run shunt offsets seek --to earliest --sinks opensearch, or give the route ops: [insert, snapshot]", name, fault)
	}
	if took != "" {
		a.writeIndex = took
	}
	return nil
}

func (all *aliases) of(name string) *alias {
	if a := all.byName[name]; a != nil {
		return a
	}
	if all.byName == nil {
		all.byName = map[string]*alias{}
	}
	if len(all.byName) >= maxIndexNames {
		maps.DeleteFunc(all.byName, func(_ string, a *alias) bool { return a.writeIndex == "" })
	}
	all.byName[name] = &alias{}
	return all.byName[name]
}

// listAlias reads {"index": {"aliases": {"name": {"is_write_index": true}}}}.
func (c *Client) listAlias(ctx context.Context, name string) (l listing, err error) {
	ctx, cancel := context.WithTimeout(ctx, aliasTimeout)
	defer cancel()
	status, answer, err := c.call(ctx, http.MethodGet, "/_alias/"+url.PathEscape(name), nil, 0)
	switch {
	case err != nil:
		return l, err
	case passing(status):
		return l, fmt.Errorf("the answer is %s", describe(status, answer))
	case status != http.StatusOK:
		return l, nil
	}
	for index, settings := range jsonscan.Members(trimmed(answer)) {
		if own := jsonscan.Lookup(jsonscan.Lookup(settings, "aliases"), name); own != nil {
			l.indexes = append(l.indexes, string(jsonscan.AppendText(nil, index)))
			l.hasWriteIndex = l.hasWriteIndex || textAt(own, "is_write_index") == "true"
		}
	}
	return l, nil
}
