package statecopy

import (
	"maps"
	"slices"
)

// change sets one member of a key's content, or removes it if Value is nil.
type change struct {
	Key    string  `json:"key"`
	Member string  `json:"member"`
	Value  *string `json:"value"`
}

// entry is the latest change to a member in Kafka.
type entry struct {
	value  *string
	offset int64
	// deployment is the id of the deployment that made the change.
	deployment string
}

// base is a key's content as it was when it was last copied. It is stored in
// Redis beside the key, so a wipe or an old snapshot takes both back together.
// A difference between the key and its base is therefore an edit, and never a loss.
type base struct {
	Content Content `json:"content"`
	// Offset is where the topic ended at that time.
	Offset int64 `json:"offset"`
}

// plan is what makes a key and its copy equal.
type plan struct {
	content          Content
	toKafka, toRedis []change
	// rebase says that the key's base must be replaced by content.
	rebase bool
}

func (c Content) lookup(member string) *string {
	if value, found := c[member]; found {
		return &value
	}
	return nil
}

func same(a, b *string) bool { return a == b || a != nil && b != nil && *a == *b }

// merge compares a key with its base and its copy, member by member. end is where the topic ends.
//
// An edit in Redis wins. Otherwise a change in Kafka wins if it is later than
// the base. What Kafka doesn't know, or has lost, is copied again.
func merge(key Key, stored Content, b base, copied map[string]entry, deployment string, end int64) plan {
	// Someone removed the whole set, which holds the flow until it is back. An empty copy would serve nobody.
	if key.Kind == Set && len(stored) == 0 && len(b.Content) > 0 {
		return plan{}
	}
	members := slices.Concat(slices.Collect(maps.Keys(stored)), slices.Collect(maps.Keys(copied)))
	slices.Sort(members)
	p := plan{content: Content{}}
	for _, member := range slices.Compact(members) {
		value, e := stored.lookup(member), copied[member]
		own := e.deployment == deployment
		// After a takeover, the earlier deployment's entries only fill a key that this Redis has never had.
		restorable := own || e.deployment != "" && len(stored)+len(b.Content) == 0
		if restorable && e.offset >= b.Offset && same(value, b.Content.lookup(member)) && !same(value, e.value) {
			value, p.toRedis = e.value, append(p.toRedis, change{key.Name, member, e.value})
		}
		if !same(value, e.value) || !own && value != nil {
			p.toKafka = append(p.toKafka, change{key.Name, member, value})
		}
		if value != nil {
			p.content[member] = *value
		}
	}
	p.rebase = len(p.toKafka) > 0 || !maps.Equal(p.content, b.Content) || b.Offset > end
	return p
}
