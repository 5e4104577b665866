package main

import (
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/bench/report"
)

// transactionLog is the topic in which the broker records each step of each transaction.
var transactionLog = []string{"__transaction_state"}

// measureIdle measures the CPU and the transactions of all systems at once, with no traffic.
func (s *scenario) measureIdle(save func(sys *system, run int, f report.Figures)) {
	// Check that counting works: each system except Spark has ended a transaction by now.
	beginning, err := s.env.Admin.ListStartOffsets(s.t.Context(), transactionLog...)
	s.t.check(err)
	soFar := s.transactionsSince(beginning)
	for _, sys := range s.systems {
		if sys.name != report.Spark && soFar[sys] == 0 {
			s.t.Fatalf("the broker's log has no transaction of %s", sys.name)
		}
		sys.resume()
	}
	time.Sleep(2 * time.Second) // Let the timers fire that expired while the systems were frozen.
	for run := 1; run <= s.harness.runs; run++ {
		from, meters, start := s.endOffsets(transactionLog), map[*system]func() []float64{}, time.Now()
		for _, sys := range s.systems {
			meters[sys] = startCPUMeter(s.t, sys.processes...)
		}
		time.Sleep(5 * time.Second)
		used, passed := map[*system]float64{}, time.Since(start)
		for sys, read := range meters {
			used[sys] = total(read())
		}
		counts := s.transactionsSince(from)
		for _, sys := range s.systems {
			save(sys, run, report.Figures{
				report.IdleCPU:      100 * used[sys] / passed.Seconds(),
				report.Transactions: float64(counts[sys]) / passed.Minutes(),
			})
		}
	}
	for _, sys := range s.systems {
		sys.pauseIfPeer()
	}
}

// transactionsSince counts the transactions that each system has ended since these offsets of transactionLog.
func (s *scenario) transactionsSince(from kadm.ListedOffsets) map[*system]int {
	counts := map[*system]int{}
	s.readSince(from, transactionLog, func(r *kgo.Record) {
		var value kmsg.TxnMetadataValue
		s.t.check(value.ReadFrom(r.Value))
		for _, sys := range s.systems {
			ending := value.State == kmsg.TransactionStatePrepareCommit || value.State == kmsg.TransactionStatePrepareAbort
			if ending && strings.Contains(string(r.Key), s.group(sys.name)) {
				counts[sys]++
			}
		}
	})
	return counts
}
