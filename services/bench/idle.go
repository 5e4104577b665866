package main

import (
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/bench/report"
)

// transactionLog is where the broker notes each step of each transaction.
var transactionLog = []string{"__transaction_state"}

// idle measures all contestants at once, with no traffic.
func (s *stage) idle(save func(c *contestant, run int, f report.Figures)) {
	// Each has committed something by now, which shows that the count works.
	beginning, err := s.bed.Admin.ListStartOffsets(s.t.Context(), transactionLog...)
	s.t.check(err)
	soFar := s.transactionsSince(beginning)
	for _, c := range s.contestants {
		if c.name != report.Spark && soFar[c] == 0 {
			s.t.Fatalf("the broker's log has no transaction of %s", c.name)
		}
		c.resume()
	}
	time.Sleep(2 * time.Second) // For the timers that they slept through.
	for run := 1; run <= s.lab.runs; run++ {
		from, meters, start := s.ends(transactionLog), map[*contestant]func() []float64{}, time.Now()
		for _, c := range s.contestants {
			meters[c] = meter(s.t, c.processes...)
		}
		time.Sleep(5 * time.Second)
		used, passed := map[*contestant]float64{}, time.Since(start)
		for c, read := range meters {
			used[c] = total(read())
		}
		counts := s.transactionsSince(from)
		for _, c := range s.contestants {
			save(c, run, report.Figures{
				report.IdleCPU:      100 * used[c] / passed.Seconds(),
				report.Transactions: float64(counts[c]) / passed.Minutes(),
			})
		}
	}
	for _, c := range s.contestants {
		c.rest()
	}
}

// transactionsSince counts the transactions that each contestant has ended.
func (s *stage) transactionsSince(from kadm.ListedOffsets) map[*contestant]int {
	counts := map[*contestant]int{}
	s.readSince(from, transactionLog, func(r *kgo.Record) {
		var value kmsg.TxnMetadataValue
		s.t.check(value.ReadFrom(r.Value))
		for _, c := range s.contestants {
			ending := value.State == kmsg.TransactionStatePrepareCommit || value.State == kmsg.TransactionStatePrepareAbort
			if ending && strings.Contains(string(r.Key), s.group(c.name)) {
				counts[c]++
			}
		}
	})
	return counts
}
