package route

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
)

// edit is a tree of the members that are to be masked, or of those to be
// dropped. A nil one changes nothing.
type edit struct {
	// name is that of the member, as the pipeline file spells it. It is empty at the root.
	name string
	// here says that the edit is for this whole value.
	here     bool
	mask     *mask
	children map[string]*edit
}

// with adds an edit at a path, and returns the tree.
func (e *edit) with(path []string, m *mask) *edit {
	if e == nil {
		e = &edit{children: map[string]*edit{}}
	}
	if len(path) > 0 {
		child := e.children[path[0]].with(path[1:], m)
		child.name, e.children[path[0]] = path[0], child
	} else if !e.here {
		e.here, e.mask = true, m
	}
	return e
}

// withName is with for a name from the file, where a dot may be part of a name or lead into an object.
func (e *edit) withName(name string, m *mask) *edit {
	return e.with([]string{name}, m).with(strings.Split(name, "."), m)
}

// graft adds all of another tree's edits below a path, and returns the tree. The two must share nothing.
func (e *edit) graft(path []string, other *edit) *edit {
	switch {
	case other == nil:
	case other.here:
		e = e.with(path, other.mask)
	default:
		for name, child := range other.children {
			e = e.graft(append(slices.Clip(path), name), child)
		}
	}
	return e
}

// child returns the edits for a member. All that lies within an edited value is edited.
func (e *edit) child(name []byte) *edit {
	if e == nil || e.here {
		return e
	}
	return e.children[string(name)]
}

func (e *edit) at(path []string) *edit {
	for _, name := range path {
		if e == nil || e.here {
			break
		}
		e = e.children[name]
	}
	return e
}

func (e *edit) whole() bool { return e != nil && e.here }

// find returns a mask in the tree for which the test holds, or nil.
func (e *edit) find(test func(*mask) bool) *mask {
	if e == nil {
		return nil
	}
	if e.here && test(e.mask) {
		return e.mask
	}
	for _, child := range e.children {
		if m := child.find(test); m != nil {
			return m
		}
	}
	return nil
}

func (e *edit) hidesPartly() bool {
	return e.find(func(m *mask) bool { return m.KeepLast != nil }) != nil
}

// editor copies JSON with edits. What it doesn't edit keeps its bytes.
type editor struct {
	// applied lists the masks that have found their member.
	applied    []*mask
	hashes     map[*mask]hash.Hash
	text, work []byte
	// edits counts the values hidden or dropped, and quoting the strings that the editor is within.
	edits, quoting int
	// unreadable is set if an edit could not reach into a string. See takeFailure.
	unreadable *failure
}

// apply appends a token with its edits. Those for an array are for each of its elements.
func (e *editor) apply(dst, token []byte, masks, drops *edit) []byte {
	switch kind := jsonscan.KindOf(token); {
	case masks.whole():
		return e.hide(dst, token, masks.mask)
	case masks == nil && drops == nil || kind < jsonscan.String:
		return append(dst, token...)
	case kind == jsonscan.String:
		return e.applyWithin(dst, token, masks, drops)
	case kind == jsonscan.Object:
		return append(e.members(append(dst, '{'), token, nil, masks, drops, nil), '}')
	}
	dst = append(dst, '[')
	for element := range jsonscan.Elements(token) {
		if dst[len(dst)-1] != '[' {
			dst = append(dst, ',')
		}
		dst = e.apply(dst, element, masks, drops)
	}
	return append(dst, ']')
}

// members appends an object's members, with every occurrence of a repeated name
// edited. A placeholder is no secret, and masked it would pass for a value.
func (e *editor) members(dst, object []byte, index *jsonscan.Index, masks, drops *edit, placeholders []string) []byte {
	for token, value := range index.Members(object) {
		e.text = e.text[:0]
		name := jsonscan.Text(token, &e.text)
		innerMasks, innerDrops := masks.child(name), drops.child(name)
		switch {
		case innerDrops.whole():
			e.edits++
		case slices.ContainsFunc(placeholders, func(column string) bool { return column == string(name) }):
			dst = append(appendName(dst, token), value...)
		default:
			dst = e.apply(appendName(dst, token), value, innerMasks, innerDrops)
		}
	}
	return dst
}

// appendName starts a member of the object that dst ends in.
func appendName(dst, token []byte) []byte {
	if dst[len(dst)-1] != '{' {
		dst = append(dst, ',')
	}
	return append(append(dst, token...), ':')
}

// hide masks a value's text, so that 1 and "1" agree. Null stays null.
func (e *editor) hide(dst, token []byte, m *mask) []byte {
	if e.edits++; !slices.Contains(e.applied, m) {
		e.applied = append(e.applied, m)
	}
	if jsonscan.KindOf(token) == jsonscan.Null {
		return append(dst, token...)
	}
	e.text = jsonscan.AppendText(e.text[:0], token)
	if m.KeepLast != nil {
		e.work = appendStarred(e.work[:0], e.text, int(*m.KeepLast))
		return jsonscan.AppendQuoted(dst, e.work)
	}
	h := e.hashOf(m)
	h.Write(e.text)
	e.work = h.Sum(e.work[:0])
	return append(hex.AppendEncode(append(dst, '"'), e.work), '"')
}

func (e *editor) hashOf(m *mask) hash.Hash {
	if e.hashes == nil {
		e.hashes = map[*mask]hash.Hash{}
	}
	if e.hashes[m] == nil {
		e.hashes[m] = hmac.New(sha256.New, []byte(m.HashKey))
	}
	e.hashes[m].Reset()
	return e.hashes[m]
}

// appendStarred hides all but the last characters of text, and all of a text that has no more than those.
func appendStarred(dst, text []byte, keep int) []byte {
	hidden, shown := 0, len(text)
	for _, c := range text { // The text is valid UTF-8.
		if utf8.RuneStart(c) {
			hidden++
		}
	}
	if hidden > keep {
		for hidden -= keep; keep > 0; keep-- {
			_, size := utf8.DecodeLastRune(text[:shown])
			shown -= size
		}
	}
	for ; hidden > 0; hidden -= len(stars) {
		dst = append(dst, stars[:min(hidden, len(stars))]...)
	}
	return append(dst, text[shown:]...)
}

var stars = strings.Repeat("*", 256)
