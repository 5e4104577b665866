package main

import (
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
)

func TestOutputsOfKnownAndUnknownSinksAreDescribed(t *testing.T) {
	key, row, ttl := new("7"), new("{}"), durationpb.New(time.Hour)
	for want, output := range map[string]*routerv1.Output{
		"kafka t {}":                {Sink: "kafka", Topic: "t", Value: row},
		"kafka t key=7 op:I {}":     {Sink: "kafka", Topic: "t", Key: key, Value: row, Headers: map[string]string{"op": "I"}},
		"redis SET 7 ttl=1h0m0s {}": {Sink: "redis", Key: key, Value: row, Ttl: ttl},
		"redis DEL 7":               {Sink: "redis", Key: key, Ttl: ttl},
		"opensearch i id=7 {}":      {Sink: "opensearch", Index: "i", Key: key, Value: row},
		"opensearch DELETE i id=7":  {Sink: "opensearch", Index: "i", Key: key},
		"newstore key=7 {}":         {Sink: "newstore", Key: key, Value: row},
		"newstore DELETE key=7":     {Sink: "newstore", Key: key},
	} {
		if got := describeOutput(output); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAFieldWithoutItsOwnWordingIsShownByName(t *testing.T) {
	got := otherFields(&routerv1.Output{Sink: "newstore", Index: "users"}, []protoreflect.Name{"sink"})
	if want := []string{"index=users"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
