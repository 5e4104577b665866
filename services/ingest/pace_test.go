package ingest

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
)

func sendEmptyFetch(p *progress) { p.addToWindow(&Message{Fetched: &flowv1.Fetched{}}, time.Now()) }

func TestOnlyLateAcksSlowThePace(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct{ interval, delay, want time.Duration }{
		{8 * ms, 8 * ms, 2 * ms}, {5000 * ms, 5000 * ms, 5 * ms}, {20 * ms, 820 * ms, 100 * ms}, {20 * ms, time.Hour, time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			p := newProgress(nil)
			sendEmptyFetch(p)
			time.Sleep(c.delay)
			p.ack(1, time.Now())
			answered := time.Now()
			if NewPacer(c.interval, p).Wait(t.Context(), answered); time.Since(answered) != c.want {
				t.Errorf("%v: waited %s", c, time.Since(answered))
			}
		})
	}
}

// On a simulated clock, lanes always find a record, and each commit covers 8 batches at most.
// The first commits are left out, as the pace is prompt until acks have been late.
func TestSlowCommitsKeepUpWithATrickle(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	for range 50 {
		commit, lanes := time.Duration(50+rng.IntN(2000))*time.Millisecond, 1+rng.IntN(60)
		synctest.Test(t, func(t *testing.T) {
			ctx, stop := context.WithCancel(t.Context())
			var running sync.WaitGroup
			defer running.Wait()
			defer stop()
			p := newProgress(nil)
			pace := NewPacer(20*time.Millisecond, p)
			for range lanes {
				running.Go(func() {
					for ; ctx.Err() == nil; pace.Wait(ctx, time.Now()) {
						sendEmptyFetch(p)
					}
				})
			}
			for round, covered := 0, uint64(0); round < 200; round++ {
				p.mu.Lock()
				covered = min(covered+8, p.sequence)
				p.mu.Unlock()
				time.Sleep(commit)
				p.ack(covered, time.Now())
				if delay := p.ackDelay(time.Now()); round > 100 && delay > 4*commit {
					t.Fatalf("with %d lanes and commits of %s, acks take %s in round %d", lanes, commit, delay, round)
				}
			}
		})
	}
}
