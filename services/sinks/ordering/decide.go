package ordering

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// Change is a write to a Redis key or a document.
type Change struct {
	Key    string
	Source mark.Partition
	// Timestamp is the source record's, in milliseconds. 0 stands for the present.
	Timestamp int64
	// Kept lists the columns that the source left out, and that keep their stored values.
	Kept []string
}

// Verdict says what becomes of a change.
type Verdict struct {
	// Superseded means that another partition's later change came first.
	Superseded bool
	// Fills lists the columns that the later changes all left out. A superseded change still has to supply those.
	Fills []string
	// Replaced means that another partition's later change follows in the same chunk.
	Replaced bool
}

// stamp describes the latest change to a key. Its text is the time in
// timeDigits digits, the tag, and then the kept columns as JSON, if there are any.
type stamp struct {
	time int64
	// tag stands for the partition. It is empty for a key without a stamp.
	tag string
	// kept lists the columns that every change since the partition took the key has left out.
	kept []string
}

const timeDigits, tagLength = 13, 8

func tagOf(p mark.Partition) string {
	sum := sha256.Sum256([]byte(p.String()))
	return base64.RawURLEncoding.EncodeToString(sum[:])[:tagLength]
}

func (s stamp) String() string {
	var buffer [64]byte
	const leadingOne = 10_000_000_000_000 // It pads the time with zeros, and is cut off.
	text := strconv.AppendInt(buffer[:0], leadingOne+s.time, 10)[1:]
	text = append(text, s.tag...)
	if len(s.kept) > 0 {
		columns, _ := json.Marshal(s.kept) // Strings always encode.
		text = append(text, columns...)
	}
	return string(text)
}

// parseStamp takes a damaged stamp for none. Stamps only last until the watermark passes them.
func parseStamp(text string) (s stamp) {
	if len(text) < timeDigits+tagLength {
		return s
	}
	at, _ := strconv.ParseUint(text[:timeDigits], 10, 63)
	s.time, s.tag = int64(at), text[timeDigits:timeDigits+tagLength]
	_ = json.Unmarshal([]byte(text[timeDigits+tagLength:]), &s.kept) // Most stamps have no columns.
	return s
}

// claim is a key's new stamp.
type claim struct {
	key string
	stamp
	text string
	// expected is the stamp that Redis must hold, with "=" before it. If it is empty, Redis may hold none or any with the same tag.
	expected string
	// exact says that the verdicts depend on the stored stamp even if it has the same tag, and changed that some change counts.
	exact, changed bool
}

// decide goes through a chunk's changes in order, given the stored stamps that are known.
func decide(changes []Change, tags map[mark.Partition]string, stored map[string]string, now int64) ([]Verdict, []claim) {
	verdicts, claims := make([]Verdict, len(changes)), make([]claim, 0, len(changes))
	index, claimOf := make(map[string]int, len(changes)), make([]int, len(changes))
	for i, c := range changes {
		at, seen := index[c.Key]
		if !seen {
			text, known := stored[c.Key]
			at, index[c.Key] = len(claims), len(claims)
			claims = append(claims, claim{key: c.Key, stamp: parseStamp(text), exact: known})
		}
		claimOf[i], verdicts[i] = at, claims[at].apply(c, tags[c.Source], now)
	}
	for i, c := range changes {
		k := &claims[claimOf[i]]
		verdicts[i].Replaced = k.exact && !verdicts[i].Superseded && k.tag != tags[c.Source]
	}
	claims = slices.DeleteFunc(claims, func(k claim) bool { return !k.changed })
	for i := range claims {
		k := &claims[i]
		if k.text = k.String(); k.exact {
			k.expected = "=" + stored[k.key]
		}
	}
	return verdicts, claims
}

// apply judges a change, and updates the stamp.
func (k *claim) apply(c Change, tag string, now int64) Verdict {
	// A change was not written in the future. One that claimed so would hold off the key's real changes.
	at := min(c.Timestamp, now)
	if at <= 0 {
		at = now
	}
	k.exact = k.exact || len(c.Kept) > 0 || k.tag != "" && k.tag != tag
	keeps := func(column string) bool { return slices.Contains(c.Kept, column) }
	switch {
	case k.tag == tag:
		k.time, k.kept = max(k.time, at), slices.DeleteFunc(slices.Clone(k.kept), func(column string) bool { return !keeps(column) })
	case k.time > at:
		fills := slices.DeleteFunc(slices.Clone(k.kept), keeps)
		k.changed = k.changed || len(fills) > 0 // The stamp must still be this one when the columns are filled.
		return Verdict{Superseded: true, Fills: fills}
	default:
		k.stamp = stamp{at, tag, c.Kept}
	}
	k.changed = true
	return Verdict{}
}
