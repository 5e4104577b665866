package expr

import (
	"bytes"
	"slices"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/interpreter"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
)

// field is a node in the tree of all plain paths of an Env. The root is a variable, and every other
// node is a member of its parent. The field's current value is in Vars.slots[slot].
type field struct {
	name         string
	slot         int
	root, parent *field
	children     map[string]*field
	// childList has an entry for each of children. For up to maxLinearSearch children, searching
	// this list is faster than unescaping and hashing the name.
	childList []listedChild
}

type listedChild struct {
	quotedName string
	slot       int
}

const maxLinearSearch = 16

// childSlot returns the slot of the child that a member's name token names, or -1.
func (f *field) childSlot(token []byte, scratch *[]byte) int {
	if len(f.childList) <= maxLinearSearch {
		for _, c := range f.childList {
			if len(c.quotedName) == len(token) && c.quotedName[1] == token[1] && c.quotedName == string(token) {
				return c.slot
			}
		}
		if bytes.IndexByte(token, '\\') < 0 { // Only escapes let a name be spelt in another way.
			return -1
		}
	}
	*scratch = (*scratch)[:0]
	if child := f.children[string(jsonscan.Text(token, scratch))]; child != nil {
		return child.slot
	}
	return -1
}

// fieldAt returns the field for a path, and adds it to the tree if it is new. It returns nil if
// path is nil or does not start with a declared variable.
func (e *Env) fieldAt(path []string) *field {
	if path == nil || e.variables[path[0]] == nil {
		return nil
	}
	f := &e.variables[path[0]].field
	for _, name := range path[1:] {
		if f.children == nil {
			f.children = map[string]*field{}
		}
		if f.children[name] == nil {
			f.children[name] = &field{name: name, slot: e.fieldCount, root: f.root, parent: f}
			f.childList = append(f.childList, listedChild{string(jsonscan.AppendQuoted(nil, name)), e.fieldCount})
			e.fieldCount++
		}
		f = f.children[name]
	}
	return f
}

// Vars holds the current values of the variables, and caches the members that were found in them.
type Vars struct {
	// Textual is true if the source sends every column as a string, whatever its type in the
	// database.
	Textual bool
	// Index is optional. It makes reading faster for the variable whose value it covers.
	Index *jsonscan.Index

	env         *Env
	slots       []slot
	lastVersion uint64
	nameBuffer  []byte
}

// slot holds the value of one field.
//
// Each call of Vars.Set gives a variable a new version number. token is valid only if tokenVersion
// equals the current version of the field's variable. In the same way, scanVersion says whether the
// field's members have been scanned. Set therefore does not have to clear the members' slots.
type slot struct {
	token                     []byte
	tokenVersion, scanVersion uint64
	unavailable               []string
	// value caches a variable as a CEL value. Without the cache, a route that evaluates expressions
	// for each element of an array would parse the row again for every element.
	value ref.Val
}

// NewVars returns Vars for the expressions compiled so far.
func (e *Env) NewVars() *Vars {
	return &Vars{env: e, slots: make([]slot, e.fieldCount)}
}

// Set sets a variable to a valid JSON token. unavailable names the token's members that hold a
// placeholder instead of their value.
func (v *Vars) Set(variable *Variable, token []byte, unavailable ...string) {
	v.lastVersion++
	v.slots[variable.slot] = slot{token: token, tokenVersion: v.lastVersion, unavailable: unavailable}
}

// token returns a field's value, or nil if it is absent.
func (v *Vars) token(f *field) []byte {
	version := v.slots[f.root.slot].tokenVersion
	if f.parent != nil && v.slots[f.parent.slot].scanVersion != version {
		v.scanMembers(f.parent, version)
	}
	if s := &v.slots[f.slot]; s.tokenVersion == version {
		return s.token
	}
	return nil
}

// scanMembers scans an object once, and fills the slots of all the field's children. For a repeated
// name, the first member wins.
func (v *Vars) scanMembers(object *field, version uint64) {
	wanted := len(object.children)
	for name, value := range v.Index.Members(v.token(object)) {
		slot := object.childSlot(name, &v.nameBuffer)
		if slot < 0 || v.slots[slot].tokenVersion == version {
			continue
		}
		v.slots[slot].token, v.slots[slot].tokenVersion = value, version
		if wanted--; wanted == 0 {
			break
		}
	}
	v.slots[object.slot].scanVersion = version
}

// isUnavailable reports whether a field is a column that holds a placeholder, or is inside such a
// column.
func (v *Vars) isUnavailable(f *field) bool {
	columns := v.slots[f.root.slot].unavailable
	if len(columns) == 0 || f.parent == nil {
		return false
	}
	for f.parent != f.root {
		f = f.parent
	}
	return slices.Contains(columns, f.name)
}

// activation adapts Vars to the interface through which CEL's interpreter reads variables.
type activation Vars

func (a *activation) Parent() interpreter.Activation { return nil }

func (a *activation) ResolveName(name string) (any, bool) {
	if name == textualVariable {
		return types.Bool(a.Textual), true
	}
	variable := a.env.variables[name]
	if variable == nil {
		return nil, false
	}
	s := &a.slots[variable.slot]
	if s.value == nil {
		s.value = valueOf(s.token)
		if o, ok := s.value.(*object); ok {
			o.unavailable, o.scanned = s.unavailable, a.Index
		}
	}
	return s.value, true
}
