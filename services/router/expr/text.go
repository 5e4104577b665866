package expr

import (
	"errors"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
)

// The names of the CEL string functions that textReplacements covers.
const replaceFunction, joinFunction, formatFunction = "replace", "join", "format"

// textReplacements limits the size of strings. CEL's replace, join and format can produce gigabytes
// from a small record, so these replacements check the size before the string is built.
var textReplacements = map[string]replacement{
	replaceFunction: {cel.StringType, 4, replaceText},
	joinFunction:    {cel.StringType, 2, joinTexts},
	// CEL's own format still runs. This function only checks the size of format's list of
	// arguments, and returns the list unchanged.
	formatFunction: {cel.DynType, 1, func(v ...ref.Val) ref.Val {
		if _, err := appendJSON(nil, v[0]); errors.Is(err, errTooLarge) {
			return types.WrapErr(err)
		}
		return v[0]
	}},
}

// replaceText implements text.replace(old, new, limit). A negative limit means no limit.
func replaceText(v ...ref.Val) ref.Val {
	text, ok0 := v[0].(types.String)
	old, ok1 := v[1].(types.String)
	with, ok2 := v[2].(types.String)
	limit, ok3 := v[3].(types.Int)
	if !ok0 || !ok1 || !ok2 || !ok3 {
		return errorValue("replace() needs three texts")
	}
	count := strings.Count(string(text), string(old))
	if limit >= 0 {
		count = min(count, int(limit))
	}
	if len(text)+count*(len(with)-len(old)) > MaxValueBytes {
		return types.WrapErr(errTooLarge)
	}
	return types.String(strings.Replace(string(text), string(old), string(with), count))
}

// joinTexts implements list.join(separator).
func joinTexts(v ...ref.Val) ref.Val {
	const misuse = "join() needs a list of texts"
	list, isList := v[0].(traits.Lister)
	separator, isText := v[1].(types.String)
	if !isList || !isText {
		return errorValue(misuse)
	}
	var parts []string
	size := -len(separator)
	for _, element := range elementsOf(list) {
		part, ok := element.(types.String)
		if !ok {
			return errorValue(misuse)
		}
		if size += len(separator) + len(part); size > MaxValueBytes {
			return types.WrapErr(errTooLarge)
		}
		parts = append(parts, string(part))
	}
	return types.String(strings.Join(parts, string(separator)))
}
