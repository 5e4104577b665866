package fetch

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyLateAcksSlowThePace(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct{ interval, delay, want time.Duration }{
		{8 * ms, 8 * ms, 2 * ms}, {5000 * ms, 5000 * ms, 5 * ms}, {20 * ms, 820 * ms, 100 * ms}, {20 * ms, time.Hour, time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			ackDelay := func(time.Time) time.Duration { return c.delay }
			respondedAt := time.Now()
			if NewPacer(c.interval, ackDelay).Wait(t.Context(), respondedAt); time.Since(respondedAt) != c.want {
				t.Errorf("%v: waited %s", c, time.Since(respondedAt))
			}
		})
	}
}
