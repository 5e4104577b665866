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
	// Rates since a snapshot older than staleAfter would be those of the past, so they are measured anew, over rateWindow.
	staleAfter = 10 * time.Second
	rateWindow = 500 * time.Millisecond
	// remembered is how far back the chart of lag goes.
	remembered = 5 * time.Minute
)

// watcher answers pages with the pipeline's state. It has no goroutine: the request that finds the state old renews it.
type watcher struct {
	measure func(over time.Duration) *overview.Snapshot

	mu      sync.Mutex
	taken   time.Time
	history []point
	body    []byte
	err     error
}

// point is the lag at one moment.
type point struct {
	UnixMilli int64   `json:"at"`
	Records   int64   `json:"records"`
	Seconds   float64 `json:"seconds"`
}

func (w *watcher) ServeHTTP(out http.ResponseWriter, _ *http.Request) {
	body, err := w.state()
	reply(out, body, err)
}

func (w *watcher) state() ([]byte, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch age := time.Since(w.taken); {
	case age >= staleAfter:
		w.keep(w.measure(rateWindow))
	case age >= freshFor:
		w.keep(w.measure(0))
	}
	return w.body, w.err
}

func (w *watcher) keep(s *overview.Snapshot) {
	w.taken = s.Time
	oldest := s.Time.Add(-remembered).UnixMilli()
	w.history = slices.DeleteFunc(w.history, func(p point) bool { return p.UnixMilli < oldest })
	// A lag that nobody knows is a gap in the chart, not a zero.
	if slices.ContainsFunc(s.Partitions, func(p overview.Partition) bool { return p.LagRecords != nil }) {
		w.history = append(w.history, point{s.Time.UnixMilli(), s.LagRecords, s.LagSeconds})
	}
	w.body, w.err = json.Marshal(struct {
		*overview.Snapshot
		History []point `json:"history"`
	}{s, append([]point{}, w.history...)})
}
