package route

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
)

// owner is the table that owns a pattern of keys. Its JSON is a value of the hash that rediskey.Owners names.
type owner struct {
	Version  int    `json:"v"`
	Database string `json:"database"`
	Schema   string `json:"schema"`
	Table    string `json:"table"`
	// Group is set if the table claimed the keys in the pipeline of another group. After a loss of Redis,
	// such an entry keeps this pipeline from claiming the keys before the other pipeline has restored its own entry.
	Group string `json:"group,omitempty"`
}

const ownerVersion = 1

func (t *table) asOwner() owner {
	return owner{Version: ownerVersion, Database: t.database, Schema: t.schema, Table: t.name}
}

func (o owner) text() string {
	text, _ := json.Marshal(o) // Strings and numbers always encode.
	return string(text)
}

func parseOwner(text string) (o owner, known bool) {
	err := json.Unmarshal([]byte(text), &o)
	return o, err == nil && o.Version == ownerVersion
}

// OwnerEntries are the stored owners of one pattern of keys, in all pipelines that share a Redis.
type OwnerEntries struct {
	// Own is this pipeline's entry, or empty.
	Own string
	// Others has the other pipelines' entries, by group.
	Others map[string]string
}

// Owner returns the entry that a claimant must be compared with. If another pipeline writes a different table to
// the keys, the result is that pipeline's entry, with its group. Otherwise the result is Own, which may be
// empty. Pipelines may share keys that hold the rows of the same table.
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
