package publisher

import (
	"testing"
	"time"
)

func TestRoundsShrinkAndGrowBack(t *testing.T) {
	const timeout, mib = 10 * time.Second, 1 << 20
	var l roundLimit
	now := time.Unix(1000, 0)
	for _, step := range []struct {
		name  string
		after time.Duration
		cost  roundCost
		want  int
	}{
		{name: "a slow commit", cost: roundCost{bytes: mib, took: timeout / 2}, want: maxRoundBytes},
		{name: "a short throttle", cost: roundCost{bytes: mib, throttle: time.Second}, want: maxRoundBytes},
		{name: "a quick failure", cost: roundCost{bytes: mib, failed: true}, want: maxRoundBytes},
		{name: "a timeout", cost: roundCost{bytes: 32 * mib, took: timeout, failed: true}, want: 8 * mib},
		{name: "a full round that is slow", cost: roundCost{bytes: 8 * mib, took: timeout / 2}, want: 8 * mib},
		{name: "a full round that is quick", cost: roundCost{bytes: 8 * mib}, want: 16 * mib},
		{name: "a long throttle", cost: roundCost{bytes: 8 * mib, throttle: timeout / 2}, want: 4 * mib},
		{name: "a failure under a throttle", cost: roundCost{bytes: 4 * mib, throttle: timeout, failed: true}, want: minRoundBytes},
		{name: "no throttle within the broker's window", after: quotaWindow / 2, cost: roundCost{bytes: mib}, want: minRoundBytes},
		{name: "no throttle for longer", after: quotaWindow, cost: roundCost{bytes: mib}, want: 2 * minRoundBytes},
		{name: "a round that is not full", cost: roundCost{bytes: 100}, want: 2 * minRoundBytes},
	} {
		now = now.Add(step.after)
		if l.adjust(step.cost, timeout, now); l.bytes() != step.want {
			t.Fatalf("after %s the limit is %d, want %d", step.name, l.bytes(), step.want)
		}
	}
	for range 20 {
		l.adjust(roundCost{bytes: l.bytes()}, timeout, now)
	}
	if l.bytes() != maxRoundBytes {
		t.Errorf("the limit grew to %d", l.bytes())
	}
}
