package ui

import (
	"encoding/json"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/shunt-cdc/shunt/services/internal/cli/overview"
)

const (
	// freshFor is how long all pages share one snapshot.
	freshFor = time.Second
	// If the last snapshot is older than staleAfter, rates since that snapshot would not show the current
	// traffic. The rates are then measured again, over rateWindow.
	staleAfter = 10 * time.Second
	rateWindow = 500 * time.Millisecond
	// historyLength is how far back the chart of lag goes.
	historyLength = 5 * time.Minute
)

// stateHandler serves the pipeline's latest snapshot and the history of its lag, as JSON. It has no goroutine
// of its own. A request that finds the snapshot too old takes a new one.
type stateHandler struct {
	measure func(window time.Duration) *overview.Snapshot

	mu           sync.Mutex
	snapshotTime time.Time
	history      []lagPoint
	body         []byte
	err          error
}

// lagPoint is the lag at one moment.
type lagPoint struct {
	UnixMilli int64   `json:"at"`
	Records   int64   `json:"records"`
	Seconds   float64 `json:"seconds"`
}

func (h *stateHandler) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	body, err := h.state()
	writeJSON(w, body, err)
}

// state returns the body of the response. It first takes a new snapshot if the last one is too old.
func (h *stateHandler) state() ([]byte, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch age := time.Since(h.snapshotTime); {
	case age >= staleAfter:
		h.store(h.measure(rateWindow))
	case age >= freshFor:
		h.store(h.measure(0))
	}
	return h.body, h.err
}

// store adds a snapshot's lag to the history, and encodes the snapshot and the history as the next response.
func (h *stateHandler) store(s *overview.Snapshot) {
	h.snapshotTime = s.Time
	oldest := s.Time.Add(-historyLength).UnixMilli()
	h.history = slices.DeleteFunc(h.history, func(p lagPoint) bool { return p.UnixMilli < oldest })
	// If no partition's lag is known, the chart gets a gap and not a zero.
	if slices.ContainsFunc(s.Partitions, func(p overview.Partition) bool { return p.LagRecords != nil }) {
		h.history = append(h.history, lagPoint{s.Time.UnixMilli(), s.LagRecords, s.LagSeconds})
	}
	h.body, h.err = json.Marshal(struct {
		*overview.Snapshot
		History []lagPoint `json:"history"`
	}{s, append([]lagPoint{}, h.history...)})
}
