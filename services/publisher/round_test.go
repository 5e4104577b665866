package publisher

import (
	"testing"
	"time"
)

func TestWhenARoundEnds(t *testing.T) {
	const ms = time.Millisecond
	start := time.Unix(1000, 0)
	r := round{interval: 20 * ms}
	for _, step := range []struct {
		name    string
		at      time.Duration
		bytes   int
		backlog bool
		// wait is 0 where the round ends at once.
		wait time.Duration
	}{
		{name: "a lone record after a quiet time"},
		{name: "a record soon after a commit", at: 5 * ms, wait: 15 * ms},
		{name: "a backlog begins", at: 10 * ms, backlog: true, wait: maxRoundAge - 5*ms},
		{name: "the backlog ends", at: 100 * ms},
		{name: "a round that is full", at: 101 * ms, bytes: maxRoundBytes, backlog: true},
		{name: "more backlog", at: 102 * ms, backlog: true, wait: maxRoundAge},
		{name: "a round that is old", at: 102*ms + maxRoundAge, backlog: true},
	} {
		wait := r.add(1, step.bytes, step.backlog, start.Add(step.at))
		if r.bytes >= maxRoundBytes || wait <= 0 {
			wait = 0
			r.end(start.Add(step.at))
		}
		if wait != step.wait {
			t.Errorf("%s: waits %s, want %s", step.name, wait, step.wait)
		}
	}
}

func TestSlowCommitsLengthenOnlyTheRoundsOfABacklog(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct{ took, timeout, want time.Duration }{
		{5 * ms, 10_000 * ms, 400 * ms}, {100 * ms, 10_000 * ms, 800 * ms}, {900 * ms, 10_000 * ms, 1000 * ms}, {900 * ms, 2000 * ms, 400 * ms},
	} {
		r, now := round{interval: 20 * ms}, time.Now()
		r.observeCommit(c.took, c.timeout)
		r.end(now)
		if backlog, light := r.add(1, 1, true, now), r.add(2, 1, false, now); backlog != c.want || light != 20*ms {
			t.Errorf("%v: a round waits %v under a backlog, and %v otherwise", c, backlog, light)
		}
	}
}
