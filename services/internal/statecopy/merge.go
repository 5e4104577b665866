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

// copiedValue is the latest change to one member in the state topic.
type copiedValue struct {
	// value is nil if the change removed the member.
	value  *string
	offset int64
	// deployment is the id of the deployment that made the change.
	deployment string
}

// mergeBase is a key's content as it was when it was last copied. The base is stored in the same
// Redis as the key, so a wipe or an old snapshot resets the key and its base together. A difference
// between the key and its base is therefore always an edit, and never a loss.
type mergeBase struct {
	Content Content `json:"content"`
	// Offset is the end offset of the state topic at the time of that copy.
	Offset int64 `json:"offset"`
}

// mergePlan has the changes that make a key and its copy equal.
type mergePlan struct {
	// content is what the key holds after the changes.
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

func equalValues(a, b *string) bool { return a == b || a != nil && b != nil && *a == *b }

// merge is a three-way merge, member by member, of a key's content in Redis (stored), its base, and
// its copy in Kafka (copied). deployment is the id of this deployment, and end is the end offset of
// the state topic.
//
//   - If Redis differs from the base, someone has edited the member, and Redis wins.
//   - Otherwise, if Kafka has a change that is later than the base, Redis has lost that change, and
//     Kafka wins.
//   - A value that Kafka never had, or has lost, is copied to Kafka.
func merge(key Key, stored Content, base mergeBase, copied map[string]copiedValue, deployment string, end int64) mergePlan {
	// Someone has deleted the whole set, which holds the flow until the set is back. The deletion
	// is not copied, because an empty copy would be useless. The base keeps the members for
	// Copier.LastCopied.
	if key.Kind == Set && len(stored) == 0 && len(base.Content) > 0 {
		return mergePlan{}
	}
	members := slices.Concat(slices.Collect(maps.Keys(stored)), slices.Collect(maps.Keys(copied)))
	slices.Sort(members)
	p := mergePlan{content: Content{}}
	for _, member := range slices.Compact(members) {
		value, inKafka := stored.lookup(member), copied[member]
		fromThisDeployment := inKafka.deployment == deployment
		// After a takeover, the values of the earlier deployment are restored only into a key that
		// this Redis has never had.
		restorable := fromThisDeployment || inKafka.deployment != "" && len(stored)+len(base.Content) == 0
		if restorable && inKafka.offset >= base.Offset && equalValues(value, base.Content.lookup(member)) && !equalValues(value, inKafka.value) {
			value, p.toRedis = inKafka.value, append(p.toRedis, change{key.Name, member, inKafka.value})
		}
		if !equalValues(value, inKafka.value) || !fromThisDeployment && value != nil {
			p.toKafka = append(p.toKafka, change{key.Name, member, value})
		}
		if value != nil {
			p.content[member] = *value
		}
	}
	p.rebase = len(p.toKafka) > 0 || !maps.Equal(p.content, base.Content) || base.Offset > end
	return p
}
