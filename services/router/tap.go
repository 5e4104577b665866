package router

import (
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// A tap hands over what it holds at most once per tapInterval. With the size of
// what it may hold, that bounds the copying which a reader can ask of the pipeline.
const (
	maxTaps       = 16
	maxTapOutputs = 1000
	maxTapBytes   = 4 << 20
	tapInterval   = 100 * time.Millisecond
)

// taps are the open Tap calls. The zero value is ready. Nobody waits for a reader while holding mu.
type taps struct {
	mu   sync.Mutex
	open []*tap
}

type tap struct {
	route string
	held  []*routerv1.TapResponse
	bytes int
	lost  uint64
}

// offer shows a batch to the taps.
func (ts *taps) offer(writes *flowv1.Writes, data []byte) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if len(ts.open) == 0 || writes == nil {
		return
	}
	for _, w := range route.Unpack(writes, data) {
		for _, t := range ts.open {
			if t.route == w.Destination.Route && w.Destination.GetDeadLetter() == nil {
				t.take(w)
			}
		}
	}
}

func (t *tap) take(w route.Write) {
	if len(t.held) >= maxTapOutputs || t.bytes >= maxTapBytes {
		t.lost++
		return
	}
	out := w.Output()
	t.bytes += len(out.GetKey()) + len(out.GetValue())
	t.held = append(t.held, &routerv1.TapResponse{
		Output: out, SourceTopic: w.Range.Topic, Position: &routerv1.SourcePosition{Partition: w.Range.Partition, Offset: w.Offset},
	})
}

func (ts *taps) add(t *tap) bool {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if len(ts.open) == maxTaps {
		return false
	}
	ts.open = append(ts.open, t)
	return true
}

func (ts *taps) remove(t *tap) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.open = slices.DeleteFunc(ts.open, func(other *tap) bool { return other == t })
}

// empty returns what a tap holds, and then word of what it lost.
func (ts *taps) empty(t *tap) []*routerv1.TapResponse {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	held := t.held
	if t.lost > 0 {
		held = append(held, &routerv1.TapResponse{Lost: t.lost})
	}
	t.held, t.bytes, t.lost = nil, 0, 0
	return held
}

func (s *server) Tap(request *routerv1.TapRequest, reader routerv1.Router_TapServer) error {
	if err := s.checkRoute(request.Route); err != nil {
		return err
	}
	t := &tap{route: request.Route}
	if !s.taps.add(t) {
		return rpc.Errorf(codes.ResourceExhausted, "TOO_MANY_TAPS", "%d taps are open already", maxTaps)
	}
	defer s.taps.remove(t)
	responses := []*routerv1.TapResponse{{}}
	for tick := time.Tick(tapInterval); ; responses = s.taps.empty(t) {
		for _, response := range responses {
			if err := reader.Send(response); err != nil {
				return err
			}
		}
		if err := s.checkRoute(t.route); err != nil { // A reload may have removed it.
			return err
		}
		select {
		case <-tick:
		case <-s.stopping:
			return rpc.Errorf(codes.Unavailable, "SHUTTING_DOWN", "the router is stopping")
		case <-reader.Context().Done():
			return nil
		}
	}
}

func (s *server) checkRoute(name string) error {
	switch names := s.routes.plan().Names(); {
	case name == "":
		return rpc.Invalidf("route is required; the routes are %s", strings.Join(names, ", "))
	case !slices.Contains(names, name):
		return rpc.Errorf(codes.NotFound, "UNKNOWN_ROUTE", "no route is named %.100q; the routes are %s", name, strings.Join(names, ", "))
	}
	return nil
}
