package main

import (
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// describedFields are the fields of an Output that describeOutput has its own wording for.
var describedFields = []protoreflect.Name{"sink", "topic", "index", "key", "value", "headers", "ttl", "keep_columns"}

// describeOutput returns an output as one line of text, for explain and tap.
// A new store needs no change here: the text fields that it adds to Output are shown as NAME=VALUE.
func describeOutput(o *routerv1.Output) string {
	words := slices.Concat([]string{o.Sink}, describeDestination(o), otherFields(o, describedFields))
	if isDelete(o) {
		return strings.Join(words, " ")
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

// isDelete says whether an output removes a key from a store.
func isDelete(o *routerv1.Output) bool { return o.Topic == "" && o.Value == nil }

// describeDestination returns the words that say where an output goes, and whether it is a delete.
func describeDestination(o *routerv1.Output) []string {
	key := printable(o.GetKey())
	switch {
	case o.Topic != "" && o.Key == nil:
		return []string{o.Topic}
	case o.Topic != "":
		return []string{o.Topic, "key=" + key}
	case o.Sink == mark.Redis && isDelete(o):
		return []string{"DEL", key}
	case o.Sink == mark.Redis:
		return []string{"SET", key}
	}
	var words []string
	if isDelete(o) {
		words = append(words, "DELETE")
	}
	if o.Index != "" {
		return append(words, o.Index, "id="+key)
	}
	return append(words, "key="+key)
}

// otherFields returns NAME=VALUE for each text field of m that is set and is not in except.
func otherFields(m proto.Message, except []protoreflect.Name) (words []string) {
	message := m.ProtoReflect()
	fields := message.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		text, isText := message.Get(field).Interface().(string)
		if isText && text != "" && !slices.Contains(except, field.Name()) {
			words = append(words, string(field.Name())+"="+printable(text))
		}
	}
	return words
}
