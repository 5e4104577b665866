package mark

import (
	"sync"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// The two sinks that every pipeline has. Package sinks lists all sinks.
const (
	Kafka = "kafka"
	Redis = "redis"
)

var sinkOneof = sync.OnceValue(func() protoreflect.OneofDescriptor {
	return (*flowv1.Destination)(nil).ProtoReflect().Descriptor().Oneofs().ByName("sink")
})

// SinkOf returns the name of a destination's sink, which is the name of the field that is set in
// the oneof "sink". It returns "" for a dead letter, and if no field is set.
func SinkOf(d *flowv1.Destination) string {
	if d.GetSink() == nil || d.GetDeadLetter() != nil {
		return ""
	}
	return string(d.ProtoReflect().WhichOneof(sinkOneof()).Name())
}
