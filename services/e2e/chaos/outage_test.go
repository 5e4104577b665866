package chaos_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/shunt-cdc/shunt/services/e2e/chaos"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

var outage = flag.Duration("outage", 5*time.Minute, "how long the sink stays down")

func (w *workloadRun) logLines() map[string][]string {
	lines := map[string][]string{}
	for _, replica := range w.Pipeline.Processes() {
		lines[replica.Name] = strings.SplitAfter(replica.Log(), "\n")
	}
	return lines
}

// peakMemory samples each replica's resident size once a second for the duration d, and returns the highest values.
func (w *workloadRun) peakMemory(d time.Duration) map[string]int64 {
	peaks := map[string]int64{}
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(time.Second) {
		for _, replica := range w.Pipeline.Processes() {
			peaks[replica.Name] = max(peaks[replica.Name], replica.Usage().Memory)
		}
	}
	return peaks
}

// In the case "unreachable", only the publishers lose Redis. That is the hard case, because the ingests and routers
// could continue to read. The case "full" is hard too: every stream opens, and then fails with a backlog in flight.
func TestLongOutageKeepsMemoryFlatAndLogsShort(t *testing.T) {
	needChaos(t)
	const mib, slack, linesPerMinute = 1 << 20, 32, 6
	for _, name := range []string{"unreachable", "full"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			servers := chaos.StartServers(t, chaos.Setup{TransactionVersion: 2, Brokers: 1})
			w := newWorkloadRun(t, servers, name, *firstSeed, chaos.Options{})
			w.writeMu.Lock()
			w.perTick, w.padding = 50, strings.Repeat("x", 400)
			w.writeMu.Unlock()
			fault := chaos.Fault{Name: "Redis " + name, Inject: func(*rand.Rand) {
				if name == "full" {
					defer w.RedisServer.RunOutOfMemory()()
				} else {
					for _, link := range w.LinksOf(testbed.Publisher, "Redis") {
						defer link.Cut()()
					}
				}
				before, first := w.logLines(), w.nextNumber()
				early, _, late := w.peakMemory(*outage/5), w.peakMemory(*outage*3/5), w.peakMemory(*outage/5)
				fmt.Printf("Redis %s for %s, while %d changes were written\n", name, *outage, w.nextNumber()-first)
				for _, replica := range w.Pipeline.Processes() {
					r := replica.Name
					lines := w.logLines()[r][len(before[r])-1:]
					fmt.Printf("  %-16s %3d MiB in the first fifth, %3d MiB in the last, %2d log lines\n", r, early[r]/mib, late[r]/mib, len(lines)-1)
					if late[r] > early[r]+slack*mib {
						t.Errorf("%s grew by more than %d MiB", r, slack)
					}
					if float64(len(lines)) > linesPerMinute*(outage.Minutes()+1) {
						t.Errorf("%s flooded its log", r)
					}
				}
			}}
			o := w.injectAndCheck(*firstSeed, fault)
			fmt.Println(&o)
		})
	}
}

// This test measures time, so it needs a quiet machine and does not run in CI.
func TestDeadLinkIsNoticedWithin15Seconds(t *testing.T) {
	needChaos(t)
	w := newWorkloadRun(t, chaos.StartServers(t, chaos.Setup{TransactionVersion: 2, Brokers: 1}), "links", *firstSeed, chaos.Options{})
	warnings := func() (count int) {
		for _, replica := range w.Pipeline.Processes() {
			count += strings.Count(replica.Log(), "WARN")
		}
		return count
	}
	var faults []chaos.Fault
	for _, links := range w.LinkGroups() {
		name := strings.TrimSuffix(links[0].From, "-0") + " to " + links[0].To
		faults = append(faults, chaos.Fault{Name: name, Inject: func(*rand.Rand) {
			w.writeAndCatchUp()
			w.AwaitBalance()
			time.Sleep(2 * time.Second) // Let the warnings about the previous link end.
			for _, link := range links {
				defer link.Silence()()
			}
			began, before := time.Now(), warnings()
			w.must(waitUntil(func() error {
				if warnings() == before {
					return fmt.Errorf("no one warns of the link from %s", name)
				}
				return nil
			}))
			took := time.Since(began)
			if fmt.Printf("%-26s noticed after %4.1f s\n", name, took.Seconds()); took > 15*time.Second {
				t.Errorf("the link from %s was noticed late", name)
			}
		}})
	}
	w.injectAndCheck(*firstSeed, faults...)
}
