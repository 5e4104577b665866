package expr

import (
	"cmp"
	"encoding/base64"
	"reflect"
	"slices"
	"strconv"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
)

// valueOf converts a JSON token to a CEL value. An object's members are converted only when they
// are used.
func valueOf(token []byte) ref.Val {
	switch jsonscan.KindOf(token) {
	case jsonscan.Bool:
		return types.Bool(token[0] == 't')
	case jsonscan.Number:
		return parseNumber(string(token))
	case jsonscan.String:
		var scratch []byte
		return types.String(jsonscan.Text(token, &scratch))
	case jsonscan.Array:
		var elements []ref.Val
		for element := range jsonscan.Elements(token) {
			elements = append(elements, valueOf(element))
		}
		return types.NewRefValList(types.DefaultTypeAdapter, elements)
	case jsonscan.Object:
		return &object{token: token}
	}
	return types.NullValue
}

// object is a JSON object as a CEL map. Each of the first few lookups scans the object's bytes.
// After that, the object builds an index, so that a loop over its members takes linear time.
type object struct {
	token       []byte
	unavailable []string
	// scanned makes the first lookups faster if it covers the token. It may be nil.
	scanned  *jsonscan.Index
	searches int
	names    []string
	index    map[string]member
}

// member is an entry of an object's index. value is nil until the member's first lookup.
type member struct {
	token []byte
	value ref.Val
}

const searchesBeforeIndex = 8

var _ traits.Mapper = (*object)(nil)

func (o *object) Find(key ref.Val) (ref.Val, bool) {
	name, ok := key.(types.String)
	if !ok {
		return nil, false
	}
	if slices.Contains(o.unavailable, string(name)) {
		return types.WrapErr(unavailableError(string(name))), true
	}
	if o.searches++; o.searches > searchesBeforeIndex {
		m, found := o.indexed().index[string(name)]
		if found && m.value == nil {
			m.value = valueOf(m.token)
			o.index[string(name)] = m
		}
		return m.value, found
	}
	token := jsonscan.LookupIn(o.scanned, o.token, string(name))
	return valueOf(token), token != nil
}

// indexed builds the index if there is none yet, and returns o. For a repeated name, the first
// member wins.
func (o *object) indexed() *object {
	if o.index != nil {
		return o
	}
	o.index = map[string]member{}
	for token, value := range jsonscan.Members(o.token) {
		if name := string(jsonscan.AppendText(nil, token)); o.index[name].token == nil {
			o.names, o.index[name] = append(o.names, name), member{token: value}
		}
	}
	return o
}

func (o *object) Get(key ref.Val) ref.Val {
	if value, found := o.Find(key); found {
		return value
	}
	return types.NewErr("no such key: %v", key)
}

func (o *object) Contains(key ref.Val) ref.Val {
	_, found := o.Find(key)
	return types.Bool(found)
}

// Iterator yields the names in the order of the JSON text, so that a record that is read again
// gives the same result.
func (o *object) Iterator() traits.Iterator {
	return types.NewStringList(types.DefaultTypeAdapter, o.indexed().names).Iterator()
}

func (o *object) Size() ref.Val { return types.Int(len(o.indexed().names)) }

func (o *object) Equal(other ref.Val) ref.Val { return equal(o, other) }

func (o *object) Type() ref.Type { return types.MapType }

func (o *object) Value() any { return o }

func (o *object) ConvertToNative(reflect.Type) (any, error) {
	return nil, errorf("an object cannot be converted")
}

func (o *object) ConvertToType(t ref.Type) ref.Val {
	if t == types.TypeType {
		return types.MapType
	}
	return errorValue("an object cannot be converted to %s", t.TypeName())
}

// errorValue returns an *Error as a CEL value, which is how a CEL function fails.
func errorValue(format string, args ...any) ref.Val { return types.WrapErr(errorf(format, args...)) }

var errTooLarge = errorf("makes a value larger than %d MiB", MaxValueBytes>>20)

// appendJSON appends a CEL value as JSON. It stops with errTooLarge if dst is already longer than
// MaxValueBytes before a value or a nested value.
func appendJSON(dst []byte, value ref.Val) ([]byte, error) {
	if len(dst) > MaxValueBytes {
		return dst, errTooLarge
	}
	switch v := value.(type) {
	case types.Null:
		return append(dst, "null"...), nil
	case types.Bool:
		return strconv.AppendBool(dst, bool(v)), nil
	case types.Int:
		return strconv.AppendInt(dst, int64(v), 10), nil
	case types.Uint, types.Double, decimal:
		if d, ok := asDecimal(v); ok {
			return append(dst, d.String()...), nil
		}
	case types.String:
		return jsonscan.AppendQuoted(dst, string(v)), nil
	case types.Bytes:
		return jsonscan.AppendQuoted(dst, base64.StdEncoding.EncodeToString(v)), nil
	case types.Timestamp, types.Duration:
		return appendJSON(dst, v.ConvertToType(types.StringType))
	case *types.Optional:
		if !v.HasValue() {
			return append(dst, "null"...), nil
		}
		return appendJSON(dst, v.GetValue())
	case *object:
		if len(v.unavailable) > 0 {
			return dst, unavailableError(v.unavailable[0])
		}
		return append(dst, v.token...), nil
	case traits.Mapper:
		return appendMap(dst, v)
	case traits.Lister:
		return appendList(dst, v)
	}
	return dst, errorf("a value of type %s has no form in JSON", value.Type().TypeName())
}

func elementsOf(collection traits.Iterable) []ref.Val {
	var elements []ref.Val
	for it := collection.Iterator(); it.HasNext() == types.True; {
		elements = append(elements, it.Next())
	}
	return elements
}

func appendList(dst []byte, list traits.Lister) (_ []byte, err error) {
	dst = append(dst, '[')
	for i, element := range elementsOf(list) {
		if i > 0 {
			dst = append(dst, ',')
		}
		if dst, err = appendJSON(dst, element); err != nil {
			return dst, err
		}
	}
	return append(dst, ']'), nil
}

// appendMap sorts the members by name. A CEL map has no order, and a record that is read again must
// give the same bytes.
func appendMap(dst []byte, m traits.Mapper) (_ []byte, err error) {
	var names []types.String
	for _, key := range elementsOf(m) {
		name, ok := key.(types.String)
		if !ok {
			return dst, errorf("an object's member names must be strings")
		}
		names = append(names, name)
	}
	slices.SortFunc(names, cmp.Compare)
	dst = append(dst, '{')
	for i, name := range names {
		if i > 0 {
			dst = append(dst, ',')
		}
		if dst, err = appendJSON(append(jsonscan.AppendQuoted(dst, string(name)), ':'), m.Get(name)); err != nil {
			return dst, err
		}
	}
	return append(dst, '}'), nil
}
