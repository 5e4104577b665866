package route

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/shunt-cdc/shunt/services/internal/rediskey"
)

// owner is a value of the hash that rediskey.Owners names.
type owner struct {
	Version  int    `json:"v"`
	Database string `json:"database"`
	Schema   string `json:"schema"`
	Table    string `json:"table"`
	// Group is set if the table claimed the keys in another group's pipeline. After a
	// loss of Redis, such an entry keeps this pipeline from claiming the keys before the other pipeline is back.
	Group string `json:"group,omitempty"`
}

const ownerVersion = 1

func (t *table) asOwner() owner {
	return owner{Version: ownerVersion, Database: t.database, Schema: t.schema, Table: t.name}
}

func (o owner) text() string {
	text, _ := json.Marshal(o) // Strings always encode.
	return string(text)
}

func parseOwner(text string) (o owner, known bool) {
	err := json.Unmarshal([]byte(text), &o)
	return o, err == nil && o.Version == ownerVersion
}

// OwnerEntries are the entries for one pattern of keys, in all pipelines that share a Redis.
type OwnerEntries struct {
	// Own is this pipeline's entry, or empty.
	Own string
	// Others has the other pipelines' entries, by group.
	Others map[string]string
}

// Owner returns the entry that decides about a claimant, or "" if no other table has the keys and this pipeline has no entry.
// Pipelines may share keys that hold the same table's rows.
func (e OwnerEntries) Owner(claimant string) string {
	ours, _ := parseOwner(cmp.Or(e.Own, claimant))
	for _, group := range slices.Sorted(maps.Keys(e.Others)) {
		if theirs, known := parseOwner(e.Others[group]); known && theirs.Group == "" && theirs != ours && ours.Group == "" {
			theirs.Group = group
			return theirs.text()
		}
	}
	return e.Own
}

// checkOwner returns the failure of a claim whose keys have the stored owner, or nil.
func (s *Splitter) checkOwner(c *claim, stored string) (*failure, error) {
	if stored == "" {
		return nil, nil
	}
	releaseIn := func(group string) string {
		return fmt.Sprintf("redis-cli HDEL %s %s", ShellQuote(rediskey.Owners(group)), ShellQuote(clip(c.Pattern)))
	}
	release := releaseIn(s.plan.cfg.Kafka.Group)
	o, known := parseOwner(stored)
	if !known {
		return nil, fmt.Errorf("the owner of keys %s is not stored in format %d; to let the next table claim them, run: %s", clip(c.Pattern), ownerVersion, release)
	}
	holder := qualified(o.Database, o.Schema, o.Table)
	if o.Group != "" {
		holder, release = holder+" from group "+o.Group, releaseIn(o.Group)+"; "+release
	}
	if o.Group = ""; o == c.table.asOwner() {
		return nil, nil
	}
	return failf(ReasonKeyConflict, "keys %s hold the rows of %s, not of %s; put {database} in the key or index to keep them apart, set merge: true to share the keys, or if the table has moved, run: %s",
		clip(c.Pattern), holder, c.table, release), nil
}
