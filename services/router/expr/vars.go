package expr

import (
	"slices"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/interpreter"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
)

// field is a variable, or a member that some plain path leads to or through.
type field struct {
	name         string
	slot         int
	root, parent *field
	children     map[string]*field
	// childList holds the children again, to search without hashing while they are few.
	childList []*field
}

const maxLinearSearch = 16

func (f *field) child(name []byte) *field {
	if len(f.childList) > maxLinearSearch {
		return f.children[string(name)]
	}
	for _, child := range f.childList {
		if len(child.name) == len(name) && (len(name) == 0 || child.name[0] == name[0]) && child.name == string(name) {
			return child
		}
	}
	return nil
}

// fieldAt returns nil for no path, or for one that starts at no variable.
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
			f.childList = append(f.childList, f.children[name])
			e.fieldCount++
		}
		f = f.children[name]
	}
	return f
}

// Vars holds the variables' values, and what has been read of them.
type Vars struct {
	// Textual says that every column is a string, whatever its type in the database.
	Textual bool
	// Index, if set, is that of one variable's value.
	Index *jsonscan.Index

	env         *Env
	slots       []slot
	lastVersion uint64
	nameBuffer  []byte
}

// A slot's token and scan count only if made under the current value of their variable.
type slot struct {
	token                     []byte
	tokenVersion, scanVersion uint64
	unavailable               []string
	// value is a variable as the interpreter has seen it. Keeping it spares each element of a row another reading of the row.
	value ref.Val
}

// NewVars returns Vars for the expressions compiled so far.
func (e *Env) NewVars() *Vars {
	return &Vars{env: e, slots: make([]slot, e.fieldCount)}
}

// Set gives a variable a valid JSON token, whose members named in unavailable hold a placeholder.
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

// scanMembers finds all the wanted members of an object in one pass.
func (v *Vars) scanMembers(object *field, version uint64) {
	wanted := len(object.children)
	for name, value := range v.Index.Members(v.token(object)) {
		v.nameBuffer = v.nameBuffer[:0]
		child := object.child(jsonscan.Text(name, &v.nameBuffer))
		if child == nil || v.slots[child.slot].tokenVersion == version {
			continue
		}
		v.slots[child.slot].token, v.slots[child.slot].tokenVersion = value, version
		if wanted--; wanted == 0 {
			break
		}
	}
	v.slots[object.slot].scanVersion = version
}

// isUnavailable says whether a field is, or lies within, a column that holds a placeholder.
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

// activation shows Vars to the interpreter.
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
			o.unavailable = s.unavailable
		}
	}
	return s.value, true
}
