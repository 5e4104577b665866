package shape

import (
	"slices"
	"strings"
)

// EditTree selects members of a JSON value, at any depth. One tree holds either masks or drops.
// A nil tree selects nothing, and every method accepts a nil tree.
type EditTree struct {
	// name is the member's name. It is empty at the root.
	name string
	// whole says that the edit applies to this whole value. The children are then ignored.
	whole bool
	// mask is set where whole is true, in a tree of masks.
	mask     *mask
	children map[string]*EditTree
}

// with adds an edit at a path, and returns the tree. If the path has an edit already, that edit stays.
func (t *EditTree) with(path []string, m *mask) *EditTree {
	if t == nil {
		t = &EditTree{children: map[string]*EditTree{}}
	}
	if len(path) > 0 {
		child := t.children[path[0]].with(path[1:], m)
		child.name, t.children[path[0]] = path[0], child
	} else if !t.whole {
		t.whole, t.mask = true, m
	}
	return t
}

// withName adds an edit for a name from the pipeline file. A dot in such a name may be
// part of a member's name, or may lead into an object, so the edit is added for both readings.
func (t *EditTree) withName(name string, m *mask) *EditTree {
	return t.with([]string{name}, m).with(strings.Split(name, "."), m)
}

// withTree copies all edits of another tree below a path, and returns the tree. The two trees must share no node.
func (t *EditTree) withTree(path []string, other *EditTree) *EditTree {
	switch {
	case other == nil:
	case other.whole:
		t = t.with(path, other.mask)
	default:
		for name, child := range other.children {
			t = t.withTree(append(slices.Clip(path), name), child)
		}
	}
	return t
}

// clone returns a tree with the same edits, whose root has no name.
func (t *EditTree) clone() *EditTree { return (*EditTree)(nil).withTree(nil, t) }

// Child returns the edits for one member. An edit of a whole value also applies to everything inside the value.
func (t *EditTree) Child(name []byte) *EditTree {
	if t == nil || t.whole {
		return t
	}
	return t.children[string(name)]
}

// At is Child for a path of member names.
func (t *EditTree) At(path []string) *EditTree {
	for _, name := range path {
		if t == nil || t.whole {
			break
		}
		t = t.children[name]
	}
	return t
}

func (t *EditTree) editsWholeValue() bool { return t != nil && t.whole }

// findMask returns any mask in the tree that matches, or nil.
func (t *EditTree) findMask(matches func(*mask) bool) *mask {
	if t == nil {
		return nil
	}
	if t.whole && matches(t.mask) {
		return t.mask
	}
	for _, child := range t.children {
		if m := child.findMask(matches); m != nil {
			return m
		}
	}
	return nil
}

// HasPartialMask says whether a tree of masks has a mask with keep_last. Such a mask can give different values the same text.
func (t *EditTree) HasPartialMask() bool {
	return t.findMask(func(m *mask) bool { return m.KeepLast != nil }) != nil
}
