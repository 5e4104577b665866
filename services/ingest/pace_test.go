package ingest

import (
	"math/rand/v2"
	"testing"
	"time"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
)

func TestAcksThatComeOnTimeLeaveThePaceAlone(t *testing.T) {
	for interval, want := range map[time.Duration]time.Duration{8 * time.Millisecond: 2 * time.Millisecond, 5 * time.Second: 5 * time.Millisecond} {
		if got := paceOf(interval, interval, 30); got != want {
			t.Errorf("with commits every %s the pace is %s, want %s", interval, got, want)
		}
	}
	if got := paceOf(time.Second, time.Hour, 30); got != time.Second {
		t.Errorf("after a long stall the pace is %s", got)
	}
}

// On a simulated clock, lanes always find a record, and each commit covers 8 batches at most.
// The first half minute is left out, as the pace is prompt until acks have been late.
func TestSlowCommitsKeepUpWithATrickle(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	for range 50 {
		commit, due := time.Duration(50+rng.IntN(450))*time.Millisecond, make([]time.Time, 1+rng.IntN(12))
		p, covered := unopened(nil), uint64(0)
		for elapsed := time.Duration(0); elapsed < time.Minute; elapsed += time.Millisecond {
			now := time.Time{}.Add(elapsed)
			for lane := range due {
				if !now.Before(due[lane]) {
					p.admit(&parcel{Fetched: &flowv1.Fetched{}}, now)
					due[lane] = now.Add(paceOf(20*time.Millisecond, p.ackDelay(now), len(due)))
				}
			}
			if elapsed%commit == 0 {
				p.ack(covered, now)
				covered = min(covered+8, p.sequence)
			}
			if wait := p.ackDelay(now); elapsed > 30*time.Second && wait > 4*commit {
				t.Fatalf("with %d lanes and commits of %s, a batch has waited %s after %s", len(due), commit, wait, elapsed)
			}
		}
	}
}
