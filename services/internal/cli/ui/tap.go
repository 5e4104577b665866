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

// A page gets one sample every sampleInterval. A sample has the newest outputs, limited by sampleOutputs and
// sampleBytes, and a count of the outputs that were left out.
const (
	sampleInterval = 500 * time.Millisecond
	sampleOutputs  = 25
	sampleBytes    = 256 << 10
)

// writeTimeout closes the tap of a page that has stopped reading, because a router allows only a few open
// taps.
const writeTimeout = 30 * time.Second

// tapHandler streams samples of a route's outputs as server-sent events.
type tapHandler struct{ cfg *config.Config }

func (t tapHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("X-Accel-Buffering", "no") // This stops an nginx proxy from buffering the events.
	var s sample
	tap, err := overview.OpenTap(r.Context(), t.cfg, r.URL.Query().Get("route"))
	if err != nil {
		s.problem = errorText(err)
		_ = s.send(w) // The browser reconnects whether or not this event arrives.
		return
	}
	for tick, open := time.Tick(sampleInterval), tap.Routers; open > 0 && err == nil; {
		select {
		case response := <-tap.Responses:
			s.add(response)
		case ended := <-tap.Ended:
			s.problem = errorText(ended)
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

// sample collects the outputs that have arrived since the last event was sent.
type sample struct {
	// open means that a router has confirmed the tap. From then on, each output of that router is either sent or
	// counted as skipped.
	open    bool
	outputs []*routerv1.TapResponse
	bytes   int
	skipped uint64
	problem string
}

// add adds a response, and drops the oldest outputs if the sample exceeds its limits. The newest output is
// kept, however large it is.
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
		if outputs[i], err = protoJSON.Marshal(output); err != nil {
			return err
		}
	}
	event, err := json.Marshal(map[string]any{"outputs": outputs, "skipped": s.skipped, "problem": s.problem})
	if err != nil {
		return err
	}
	s.outputs, s.bytes, s.skipped = nil, 0, 0
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Now().Add(writeTimeout)) // If the connection is closed, Flush returns the error.
	fmt.Fprintf(w, "data: %s\n\n", event)
	return control.Flush()
}
