package ingest

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/ingest/fetch"
)

func sendEmptyFetch(p *progress) {
	p.addToWindow(&fetch.Message{Fetched: &flowv1.Fetched{}}, time.Now())
}

// This test runs the pacer together with the stream's window, on a simulated clock. Each fetch request finds
// a record, and each commit covers at most 8 fetches. The first 100 rounds are not checked, because the pacer
// slows down only after acks have been late.
func TestSlowCommitsKeepUpWithLightTraffic(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	for range 50 {
		commit, brokers := time.Duration(50+rng.IntN(2000))*time.Millisecond, 1+rng.IntN(60)
		synctest.Test(t, func(t *testing.T) {
			ctx, stop := context.WithCancel(t.Context())
			var running sync.WaitGroup
			defer running.Wait()
			defer stop()
			p := newProgress(nil)
			pace := fetch.NewPacer(20*time.Millisecond, p.ackDelay)
			for range brokers {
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
					t.Fatalf("with %d brokers and commits of %s, acks take %s in round %d", brokers, commit, delay, round)
				}
			}
		})
	}
}
