// Package logs keeps a lasting fault from flooding the log.
package logs

import (
	"log/slog"
	"sync"
	"time"

	"google.golang.org/grpc/status"
)

const (
	// The first few distinct errors of a spell show at once, as the first is seldom the cause.
	distinctErrors = 3
	remindAfter    = 30 * time.Second
)

// RepeatedError is a spell of repeated failures. The zero value is ready, and goroutines may share it.
type RepeatedError struct {
	mu       sync.Mutex
	latest   string
	failures int
	lines    int
	since    time.Time
	loggedAt time.Time
}

// Warn notes a failure, and logs it if it is news or the last line is old.
func (t *RepeatedError) Warn(log *slog.Logger, message string, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	text, now := status.Convert(err).Message(), time.Now()
	if t.failures++; t.failures == 1 {
		t.since = now
	}
	if text != t.latest && t.lines < distinctErrors || now.Sub(t.loggedAt) >= remindAfter {
		log.Warn(message, "err", text, "failures", t.failures, "for", now.Sub(t.since).Round(time.Second))
		t.lines++
		t.loggedAt = now
	}
	t.latest = text
}

// End closes the spell, and logs message if there was one.
func (t *RepeatedError) End(log *slog.Logger, message string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.failures > 0 {
		log.Info(message, "failures", t.failures, "after", time.Since(t.since).Round(time.Millisecond))
	}
	t.latest, t.failures, t.lines = "", 0, 0
}

// Latest returns the last failure of the current spell, or "".
func (t *RepeatedError) Latest() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.latest
}
