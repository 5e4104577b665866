package router

import (
	"fmt"
	"testing"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
)

func TestSlowTapLosesOutputsAndIsToldHowMany(t *testing.T) {
	f := startRouter(t, true, `{name: a, kafka: {topic: out}}, {name: b, kafka: {topic: other}}`)
	tap, err := f.Tap(t.Context(), &routerv1.TapRequest{Route: "a"})
	check(t, err)
	_, err = tap.Recv()
	check(t, err)
	for range 4 {
		check(t, f.sendOnNewStream(f.newFetch("d", 5000))) // Nobody reads the tap meanwhile.
	}
	var seen, lost int64
	for seen+lost < f.nextOffset {
		response, err := tap.Recv()
		check(t, err)
		if lost += int64(response.Lost); response.Output != nil {
			if want := fmt.Sprintf(`{"id":%d}`, seen+lost); response.Output.GetValue() != want || response.Output.Topic != "out" {
				t.Fatalf("got %v, want %s", response, want)
			}
			seen++
		}
	}
	if seen == 0 || lost == 0 || seen+lost != f.nextOffset {
		t.Errorf("saw %d and lost %d of %d", seen, lost, f.nextOffset)
	}
}
