package ui

import (
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"google.golang.org/protobuf/proto"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/cli/overview"
	"github.com/shunt-cdc/shunt/services/internal/config"
)

// A page gets the newest outputs of each sampleInterval, up to these sizes, and a count of the rest.
const (
	sampleInterval = 500 * time.Millisecond
	sampleOutputs  = 25
	sampleBytes    = 256 << 10
)

// stalledAfter frees the tap of a page that has stopped reading, as a router has only a few.
const stalledAfter = 30 * time.Second

// tapper streams samples of a route's outputs as server-sent events.
type tapper struct{ cfg *config.Config }

func (t tapper) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("X-Accel-Buffering", "no") // For nginx, should one stand in front.
	var s sample
	tap, err := overview.OpenTap(r.Context(), t.cfg, r.URL.Query().Get("route"))
	if err != nil {
		s.problem = describe(err)
		_ = s.send(w) // The browser tries again either way.
		return
	}
	for tick, open := time.Tick(sampleInterval), tap.Routers; open > 0 && err == nil; {
		select {
		case response := <-tap.Responses:
			s.add(response)
		case ended := <-tap.Ended:
			s.problem = describe(ended)
			if open--; open > 0 {
				s.problem = "going on without one router: " + s.problem
			}
			err = s.send(w)
		case <-tick:
			if s.open {
				err = s.send(w)
			}
		}
	}
}

// sample is what has arrived since the last event.
type sample struct {
	// open means that a router has answered, so that nothing from now on is missed unsaid.
	open    bool
	outputs []*routerv1.TapResponse
	bytes   int
	skipped uint64
	problem string
}

func (s *sample) add(response *routerv1.TapResponse) {
	s.open, s.skipped = true, s.skipped+response.Lost
	if response.Output == nil {
		return
	}
	s.outputs, s.bytes = append(s.outputs, response), s.bytes+proto.Size(response)
	for len(s.outputs) > sampleOutputs || len(s.outputs) > 1 && s.bytes > sampleBytes {
		s.outputs, s.bytes, s.skipped = s.outputs[1:], s.bytes-proto.Size(s.outputs[0]), s.skipped+1
	}
}

// send writes the sample as one event, and empties it.
func (s *sample) send(w http.ResponseWriter) error {
	outputs := make([]json.RawMessage, len(s.outputs))
	for i, output := range s.outputs {
		var err error
		if outputs[i], err = toJSON.Marshal(output); err != nil {
			return err
		}
	}
	event, err := json.Marshal(map[string]any{"outputs": outputs, "skipped": s.skipped, "problem": s.problem})
	if err != nil {
		return err
	}
	s.outputs, s.bytes, s.skipped = nil, 0, 0
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Now().Add(stalledAfter)) // A closed connection fails the flush too.
	fmt.Fprintf(w, "data: %s\n\n", event)
	return control.Flush()
}
