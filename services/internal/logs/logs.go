// Package logs limits how often an error that keeps repeating is logged.
package logs

import (
	"log/slog"
	"sync"
	"time"

	"google.golang.org/grpc/status"
)

const (
	// The first few distinct errors of an outage are logged at once, because the first error is
	// seldom the cause.
	maxImmediateLines = 3
	// Later errors are logged only if the last line is at least remindAfter old.
	remindAfter = 30 * time.Second
)

// RepeatedError tracks one outage: the failures of an operation until the operation succeeds again.
// The zero value is ready to use, and goroutines may share it.
type RepeatedError struct {
	mu          sync.Mutex
	latest      string
	failures    int
	linesLogged int
	since       time.Time
	loggedAt    time.Time
}

// Warn counts a failure. It logs the failure if the error differs from the previous error and the
// outage has logged fewer than maxImmediateLines lines, or if the last line is at least remindAfter
// old.
func (r *RepeatedError) Warn(log *slog.Logger, message string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	text, now := status.Convert(err).Message(), time.Now()
	if r.failures++; r.failures == 1 {
		r.since = now
	}
	if text != r.latest && r.linesLogged < maxImmediateLines || now.Sub(r.loggedAt) >= remindAfter {
		log.Warn(message, "err", text, "failures", r.failures, "for", now.Sub(r.since).Round(time.Second))
		r.linesLogged++
		r.loggedAt = now
	}
	r.latest = text
}

// End records a success, which ends the outage. It logs message only if there was an outage.
func (r *RepeatedError) End(log *slog.Logger, message string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failures > 0 {
		log.Info(message, "failures", r.failures, "after", time.Since(r.since).Round(time.Millisecond))
	}
	r.latest, r.failures, r.linesLogged = "", 0, 0
}

// Latest returns the text of the last error of the current outage, or "" if there is no outage.
func (r *RepeatedError) Latest() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.latest
}
