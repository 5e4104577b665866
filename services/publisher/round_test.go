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
