package ordering

import (
	"slices"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// Change is a write to a Redis key or a document.
type Change struct {
	Key    string
	Source mark.Partition
	// Timestamp is the source record's, in milliseconds. 0 means unknown, and counts as the current time.
	Timestamp int64
	// KeptColumns lists the columns that the source left out, and that keep their stored values.
	KeptColumns []string
}

// Decision tells a store what to do with one change. The zero value means that the store writes the change.
type Decision struct {
	// Superseded means that a later change from another partition has already stamped the key. The store must
	// not write the change.
	Superseded bool
	// FillColumns lists the columns that a superseded change has, and that all the later
	// changes left out. The store must still copy those columns into the stored row.
	FillColumns []string
	// LatestTimestamp is the timestamp of the change that supersedes, in milliseconds. It is set together with Superseded.
	LatestTimestamp int64
	// ReplacedInChunk means that a later change from another partition follows in the same chunk.
	// A store that applies a chunk's writes in order can ignore this field.
	ReplacedInChunk bool
}

// stampUpdate is a key's new stamp, with the condition under which update.lua stores the stamp.
type stampUpdate struct {
	key string
	stamp
	// text is the result of stamp.String.
	text string
	// expected is "=" followed by the stamp that Redis must hold. If expected
	// is empty, Redis may hold no stamp, or any stamp that has the new stamp's tag.
	expected string
	// needsExactMatch says that the decisions depend on the stored stamp, even if that stamp has the same tag.
	needsExactMatch bool
	// mustStore says that the store will write at least one of the key's changes, whole or in part.
	mustStore bool
}

// decide goes through a chunk's changes in order. It returns a decision for each change, and the stamps
// to store. stored has the stamps that are known to be in Redis. Any other key is assumed to have no stamp.
func decide(changes []Change, tags map[mark.Partition]string, stored map[string]string, now int64) ([]Decision, []stampUpdate) {
	decisions, updates := make([]Decision, len(changes)), make([]stampUpdate, 0, len(changes))
	updateByKey, updateOf := make(map[string]int, len(changes)), make([]int, len(changes))
	for i, c := range changes {
		n, seen := updateByKey[c.Key]
		if !seen {
			text, known := stored[c.Key]
			n, updateByKey[c.Key] = len(updates), len(updates)
			updates = append(updates, stampUpdate{key: c.Key, stamp: parseStamp(text), needsExactMatch: known})
		}
		updateOf[i], decisions[i] = n, updates[n].apply(c, tags[c.Source], now)
	}
	for i, c := range changes {
		u := &updates[updateOf[i]]
		decisions[i].ReplacedInChunk = u.needsExactMatch && !decisions[i].Superseded && u.tag != tags[c.Source]
	}
	updates = slices.DeleteFunc(updates, func(u stampUpdate) bool { return !u.mustStore })
	for i := range updates {
		u := &updates[i]
		if u.text = u.String(); u.needsExactMatch {
			u.expected = "=" + stored[u.key]
		}
	}
	return decisions, updates
}

// apply decides whether a change to the key is superseded, and updates the stamp. tag is the tag of the change's partition.
func (u *stampUpdate) apply(c Change, tag string, now int64) Decision {
	// A timestamp in the future is wrong. A stamp with such a time would supersede the key's next real changes.
	timestamp := min(c.Timestamp, now)
	if timestamp <= 0 {
		timestamp = now
	}
	u.needsExactMatch = u.needsExactMatch || len(c.KeptColumns) > 0 || u.tag != "" && u.tag != tag
	keeps := func(column string) bool { return slices.Contains(c.KeptColumns, column) }
	switch {
	case u.tag == tag:
		u.time, u.keptColumns = max(u.time, timestamp), slices.DeleteFunc(slices.Clone(u.keptColumns), func(column string) bool { return !keeps(column) })
	case u.time > timestamp:
		fillColumns := slices.DeleteFunc(slices.Clone(u.keptColumns), keeps)
		// Storing the stamp again makes the script check that the stamp, and so the list of columns, has not changed.
		u.mustStore = u.mustStore || len(fillColumns) > 0
		return Decision{Superseded: true, FillColumns: fillColumns, LatestTimestamp: u.time}
	default:
		u.stamp = stamp{timestamp, tag, c.KeptColumns}
	}
	u.mustStore = true
	return Decision{}
}
