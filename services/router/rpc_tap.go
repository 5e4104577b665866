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

// A tap shows a client the outputs of one route. It buffers up to maxTapOutputs or
// maxTapBytes, and sends its buffer at most once per tapInterval. Together these
// limits bound how much copying a client can cause in the pipeline's streams.
const (
	maxTaps       = 16
	maxTapOutputs = 1000
	maxTapBytes   = 4 << 20
	tapInterval   = 100 * time.Millisecond
)

// tapRegistry holds the open Tap calls. The zero value is ready to use. mu also guards
// the fields of each tap. No goroutine waits for a client while it holds mu.
type tapRegistry struct {
	mu   sync.Mutex
	open []*tap
}

// tap is the buffer of one Tap call.
type tap struct {
	route    string
	buffered []*routerv1.TapResponse
	bytes    int
	// lost counts the outputs that did not fit into the buffer.
	lost uint64
}

// offer copies a batch's outputs into the taps of their routes.
func (r *tapRegistry) offer(writes *flowv1.Writes, data []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.open) == 0 || writes == nil {
		return
	}
	for _, w := range route.Unpack(writes, data) {
		for _, t := range r.open {
			if t.route == w.Destination.Route && w.Destination.GetDeadLetter() == nil {
				t.buffer(w)
			}
		}
	}
}

func (t *tap) buffer(w route.Write) {
	if len(t.buffered) >= maxTapOutputs || t.bytes >= maxTapBytes {
		t.lost++
		return
	}
	out := w.Output()
	t.bytes += len(out.GetKey()) + len(out.GetValue())
	t.buffered = append(t.buffered, &routerv1.TapResponse{
		Output: out, SourceTopic: w.Range.Topic, Position: &routerv1.SourcePosition{Partition: w.Range.Partition, Offset: w.Offset},
	})
}

// add returns false if too many taps are open.
func (r *tapRegistry) add(t *tap) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.open) == maxTaps {
		return false
	}
	r.open = append(r.open, t)
	return true
}

func (r *tapRegistry) remove(t *tap) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.open = slices.DeleteFunc(r.open, func(other *tap) bool { return other == t })
}

// drain empties a tap's buffer. It returns the buffered outputs, followed by the count of lost outputs if there are any.
func (r *tapRegistry) drain(t *tap) []*routerv1.TapResponse {
	r.mu.Lock()
	defer r.mu.Unlock()
	buffered := t.buffered
	if t.lost > 0 {
		buffered = append(buffered, &routerv1.TapResponse{Lost: t.lost})
	}
	t.buffered, t.bytes, t.lost = nil, 0, 0
	return buffered
}

// Tap sends a route's outputs to a client. The first response is empty, and shows that the tap is open.
func (s *server) Tap(request *routerv1.TapRequest, client routerv1.Router_TapServer) error {
	if err := s.checkRoute(request.Route); err != nil {
		return err
	}
	t := &tap{route: request.Route}
	if !s.taps.add(t) {
		return rpc.Errorf(codes.ResourceExhausted, "TOO_MANY_TAPS", "%d taps are open already", maxTaps)
	}
	defer s.taps.remove(t)
	responses := []*routerv1.TapResponse{{}}
	for tick := time.Tick(tapInterval); ; responses = s.taps.drain(t) {
		for _, response := range responses {
			if err := client.Send(response); err != nil {
				return err
			}
		}
		if err := s.checkRoute(t.route); err != nil { // A reload may have removed the route.
			return err
		}
		select {
		case <-tick:
		case <-s.stopping:
			return rpc.Errorf(codes.Unavailable, "SHUTTING_DOWN", "the router is stopping")
		case <-client.Context().Done():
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
