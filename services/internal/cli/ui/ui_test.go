package ui

import (
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/cli/overview"
)

func TestServicesAreAskedOnceASecondHoweverManyPagesAreOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var windows []time.Duration
		h := &stateHandler{measure: func(window time.Duration) *overview.Snapshot {
			windows = append(windows, window)
			return &overview.Snapshot{Time: time.Now(), Partitions: []overview.Partition{{LagRecords: new(int64)}}}
		}}
		var pages sync.WaitGroup
		for range 20 {
			time.Sleep(37 * time.Millisecond)
			pages.Go(func() {
				for range 600 {
					_, _ = h.state()
					time.Sleep(time.Second)
				}
			})
		}
		pages.Wait()
		if len(windows) < 590 || len(windows) > 601 || len(h.history) > 301 {
			t.Errorf("ten minutes took %d snapshots and kept %d", len(windows), len(h.history))
		}

		windows = nil
		time.Sleep(time.Hour)
		_, _ = h.state()
		if len(windows) != 1 || windows[0] == 0 || len(h.history) != 1 {
			t.Errorf("a page after an hour with none gave rates over %v, and %d points", windows, len(h.history))
		}
	})
}

func TestAnUnknownLagIsNotChartedAsZero(t *testing.T) {
	var h stateHandler
	h.store(&overview.Snapshot{Time: time.Now(), Partitions: []overview.Partition{{Topic: "ODS"}}})
	if !strings.Contains(string(h.body), `"history":[]`) {
		t.Errorf("got %s", h.body)
	}
}

func TestASampleKeepsTheNewestOutputsAndCountsTheRest(t *testing.T) {
	for size, kept := range map[int]int{10: sampleOutputs, sampleBytes / 4: 3, 2 * sampleBytes: 1} {
		var s sample
		s.add(&routerv1.TapResponse{Lost: 7})
		for offset := range int64(100) {
			s.add(&routerv1.TapResponse{Output: &routerv1.Output{Value: new(strings.Repeat("x", size))}, Position: &routerv1.SourcePosition{Offset: offset}})
		}
		if len(s.outputs) != kept || s.outputs[kept-1].Position.Offset != 99 || int(s.skipped) != 107-kept {
			t.Errorf("of 100 outputs of %d bytes, %d were kept and %d skipped", size, len(s.outputs), s.skipped)
		}
	}
}
