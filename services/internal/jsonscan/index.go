package jsonscan

import "iter"

// maxIndexed is the most members that an Index holds. An object with more members is not indexed,
// and is scanned on each use.
const maxIndexed = 512

// Index records where the members of one object are, so that lookups do not scan the object again.
// [Scanner.IndexedValue] fills it in. Its owner must call Forget before the object's bytes change.
//
// It is safe to use an Index with any other token, and to use a nil Index. The token is then
// scanned.
type Index struct {
	object []byte
	// The offsets in names count from the start of the scanned text, and objectOffset is where the
	// object starts in that text. count is the number of members.
	objectOffset, count int
	names               [maxIndexed]struct{ start, end int32 }
}

// Forget empties the index.
func (ix *Index) Forget() { ix.object = nil }

// addMember records the offsets of a member's name. After maxIndexed members it overwrites earlier
// entries. That is harmless, because IndexedValue does not use the index for such an object.
func (ix *Index) addMember(start, end int) {
	at := &ix.names[uint(ix.count)%maxIndexed]
	at.start, at.end = int32(start), int32(end)
	ix.count++
}

// covers reports whether object is the indexed object: the same memory, not only equal bytes.
func (ix *Index) covers(object []byte) bool {
	return ix != nil && len(object) > 0 && len(object) == len(ix.object) && &object[0] == &ix.object[0]
}

func (ix *Index) name(i int) []byte {
	end := int(ix.names[i].end) - ix.objectOffset
	return ix.object[int(ix.names[i].start)-ix.objectOffset : end : end]
}

// value returns the value of member i. The index stores only the offsets of names, so the value is
// found between the member's colon and the next member's comma, or the closing brace.
func (ix *Index) value(i int) []byte {
	b := ix.object
	start, end := spaceEnd(b, spaceEnd(b, int(ix.names[i].end)-ix.objectOffset)+1), len(b)-1
	if i+1 < ix.count {
		for end = int(ix.names[i+1].start) - ix.objectOffset; b[end] != ','; end-- {
		}
	}
	for isSpace(b[end-1]) {
		end--
	}
	return b[start:end:end]
}

// Members yields the name and value tokens of an object, and nothing for any
// other token. A name keeps its quotes and escapes: see [Equal] and [Text].
func (ix *Index) Members(object []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		if KindOf(object) != Object {
			return
		}
		for i, indexed := 0, ix.covers(object); !indexed || i < ix.count; {
			var name, value []byte
			if indexed {
				name, value, i = ix.name(i), ix.value(i), i+1
			} else {
				name, value, i = memberAfter(object, i)
			}
			if value == nil || !yield(name, value) {
				return
			}
		}
	}
}

// LookupIn is like [Lookup], and uses ix if ix covers object.
func LookupIn[S string | []byte](ix *Index, object []byte, name S) []byte {
	if !ix.covers(object) {
		return Lookup(object, name)
	}
	for i := range ix.count {
		if Equal(ix.name(i), name) {
			return ix.value(i)
		}
	}
	return nil
}
