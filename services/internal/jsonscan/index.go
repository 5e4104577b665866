package jsonscan

import "iter"

// maxIndexed is how many members an Index holds. A wider object is scanned each time.
const maxIndexed = 512

// Index says where the members of one object lie, which spares reading it
// again. It is filled in by [Scanner.IndexedValue], and its owner must Forget it
// before the object's bytes change. For any other token, or as nil, it just scans.
type Index struct {
	object []byte
	// objectOffset is the object's offset in the text that names refer to.
	objectOffset, count int
	names               [maxIndexed]struct{ start, end int32 }
}

// Forget empties the index.
func (ix *Index) Forget() { ix.object = nil }

func (ix *Index) addMember(start, end int) {
	at := &ix.names[uint(ix.count)%maxIndexed]
	at.start, at.end = int32(start), int32(end)
	ix.count++
}

func (ix *Index) covers(object []byte) bool {
	return ix != nil && len(object) > 0 && len(object) == len(ix.object) && &object[0] == &ix.object[0]
}

func (ix *Index) name(i int) []byte {
	end := int(ix.names[i].end) - ix.objectOffset
	return ix.object[int(ix.names[i].start)-ix.objectOffset : end : end]
}

// value lies between a member's colon and the comma or brace behind it.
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

// LookupIn is [Lookup] with an index.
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
