package main

import (
	"maps"
	"slices"
	"strings"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
)

// describeOutput returns an output as one line of text, for explain and tap.
func describeOutput(o *routerv1.Output) string {
	words := []string{o.Sink}
	switch {
	case o.Topic != "" && o.Key == nil:
		words = append(words, o.Topic)
	case o.Topic != "":
		words = append(words, o.Topic, "key="+printable(*o.Key))
	case o.Index != "" && o.Value == nil:
		return o.Sink + " DELETE " + o.Index + " id=" + printable(o.GetKey())
	case o.Index != "":
		words = append(words, o.Index, "id="+printable(o.GetKey()))
	case o.Value == nil:
		return o.Sink + " DEL " + printable(o.GetKey())
	default:
		words = append(words, "SET", printable(o.GetKey()))
	}
	for _, name := range slices.Sorted(maps.Keys(o.Headers)) {
		words = append(words, printable(name+":"+o.Headers[name]))
	}
	if o.Ttl != nil {
		words = append(words, "ttl="+o.Ttl.AsDuration().String())
	}
	if len(o.KeepColumns) > 0 {
		words = append(words, "keeping="+printable(strings.Join(o.KeepColumns, ",")))
	}
	return strings.Join(append(words, printable(o.GetValue())), " ")
}
