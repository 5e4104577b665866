package chaos_test

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/shunt-cdc/shunt/services/e2e/chaos"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

func TestKillsOfALoneBrokerNeedNoOperator(t *testing.T) {
	needChaos(t)
	for _, version := range []int{1, 2} {
		t.Run(fmt.Sprint("transaction version ", version), func(t *testing.T) {
			t.Parallel()
			servers := chaos.StartServers(t, chaos.Setup{TransactionVersion: version, Brokers: 1, OneProcess: *oneProcess})
			w := newWorkloadRun(t, servers, "kills", *firstSeed, chaos.Options{Session: chaos.ShortSession})
			o := w.injectAndCheck(*firstSeed, chaos.Schedule(*firstSeed, w.faults("^kill broker"), (*faultCount+version-1)/2)...)
			fmt.Printf("\ntransaction version %d\n%s; of the transactions left hanging, Shunt committed %d and aborted %d\n",
				version, &o, w.endedHanging("commit"), w.endedHanging("abort"))
		})
	}
}

// endedHanging counts the hanging transactions that the publishers logged as ended with a decision.
func (w *workloadRun) endedHanging(decision string) int {
	line := regexp.MustCompile(`ended a hanging transaction.* decision=` + decision + ` (transactional_id=\S+ epoch=\d+)`)
	transactions := map[string]bool{}
	for _, publisher := range w.Pipeline.Replicas(testbed.Publisher) {
		for _, match := range line.FindAllStringSubmatch(publisher.Log(), -1) {
			transactions[match[1]] = true
		}
	}
	return len(transactions)
}
