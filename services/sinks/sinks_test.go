package sinks

import (
	"slices"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// A sink that the protos name and Stores lacks would be acked without being written.
func TestTheListAndTheProtosNameTheSameSinks(t *testing.T) {
	var inProtos []string
	fields := (&flowv1.Destination{}).ProtoReflect().Descriptor().Oneofs().ByName("sink").Fields()
	for i := range fields.Len() {
		d := &flowv1.Destination{}
		d.ProtoReflect().Mutable(fields.Get(i))
		if name := mark.SinkOf(d); name != "" {
			inProtos = append(inProtos, name)
		}
	}
	if listed := Names(); !slices.Equal(slices.Sorted(slices.Values(listed)), slices.Sorted(slices.Values(inProtos))) {
		t.Errorf("Names gives %v, and the message Destination has %v", listed, inProtos)
	}
	for _, store := range Stores {
		if (&routerv1.Route{}).ProtoReflect().Descriptor().Fields().ByName(protoreflect.Name(store.Name())) == nil {
			t.Errorf("the message Route has no field %s", store.Name())
		}
		for _, field := range store.OutputFields() {
			if (&routerv1.Output{}).ProtoReflect().Descriptor().Fields().ByName(field) == nil {
				t.Errorf("the message Output has no field %s, which %s uses", field, store.Name())
			}
		}
	}
}
