package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shunt-cdc/shunt/services/bench/report"
	"github.com/shunt-cdc/shunt/services/bench/workload"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// watchInterval is how often the flow page polls. Real scrapers poll less often, but at
// their rate most runs would see no scrape.
const watchInterval = time.Second

// compareWatched is the command `bench floor --watched`. It prints the cost of a backlog for
// Shunt, with and without a metrics scraper and an open flow page.
func (h *harness) compareWatched(t *standaloneTB, w workload.Workload) {
	records := cmp.Or(h.records, w.Records)
	s := h.newScenario(t, w, records, forThroughput, []string{report.Services})
	shunt := s.systems[0]
	poll := newPoller(t, shunt.pipeline)
	log.Print("warming up")
	shunt.startAlongside = poll.start
	s.warmUp()
	poll.requests = 0

	var with, without []drainResult
	for run := range h.runs {
		// The order within a pair alternates, so that a drift in the machine's speed favours neither side.
		for _, watch := range []bool{run%2 == 1, run%2 == 0} {
			runs, name := &without, "alone"
			shunt.startAlongside = nil
			if watch {
				runs, name, shunt.startAlongside = &with, "watched", poll.start
			}
			pageCPU := startCPUMeter(t, poll.page)
			s.drainWithEach(backlog{s.data.Messages, 1}, func(_ *system, d drainResult) {
				d.cpu = append(d.cpu, pageCPU()...)
				log.Printf("run %d: %s %v", run+1, name, d.figures())
				*runs = append(*runs, d)
			})
		}
	}
	fmt.Printf("\n%s: %d records of %d bytes in %d partitions. Outputs checked. Medians of %d pairs of runs.\n",
		w.Title, records, s.data.AverageBytes(), w.Partitions, h.runs)
	fmt.Printf("Watched: each service is scraped and the page is polled once a second, %d requests in all.\n\n", poll.requests)
	printWatched(with, without)
}

// printWatched prints the ratios within each pair of runs, because the machine's speed is
// about the same for runs that are close in time.
func printWatched(with, without []drainResult) {
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', tabwriter.AlignRight)
	defer out.Flush()
	line := func(label string, digits int, figure func(drainResult) float64) {
		var a, b, ratios report.Sample
		for i := range with {
			a, b = append(a, figure(with[i])), append(b, figure(without[i]))
			ratios = append(ratios, a[i]/b[i])
		}
		fmt.Fprintf(out, "%-28s\t%.*f\t%.*f\t%.3f\t%.3f\t%.3f\t\n",
			label, digits, a.Median(), digits, b.Median(), ratios.Median(), slices.Min(ratios), slices.Max(ratios))
	}
	fmt.Fprint(out, "\twatched\talone\tratio\tlowest\thighest\t\n")
	line("Records/s", 0, drainResult.rate)
	line("CPU seconds, with shunt ui's", 2, func(d drainResult) float64 { return total(d.cpu) })
	line("Servers' CPU seconds", 2, func(d drainResult) float64 { return d.kafkaCPU + d.redisCPU })
}

// poller makes the requests that Prometheus and an open flow page would make.
type poller struct {
	t    *standaloneTB
	page *testbed.Process
	// expected maps each URL to a text that a correct response contains.
	expected map[string]string
	requests int
}

func newPoller(t *standaloneTB, p *testbed.Pipeline) *poller {
	address := testbed.FreeAddr(t)
	poll := &poller{
		t: t, page: testbed.NewProcess(t, "ui", testbed.Binary(t), "ui", "-c", p.File, "--listen", address),
		expected: map[string]string{"http://" + address + "/api/state": `"destination":`},
	}
	poll.page.Start()
	poll.page.WaitForLog(address)
	for _, r := range p.Replicas() {
		poll.expected["http://"+r.HTTP+"/metrics"] = "shunt_service_info"
	}
	return poll
}

// start requests each URL at once, and again after each watchInterval, until stop is called.
func (poll *poller) start() (stop func()) {
	done, counts := make(chan struct{}), make(chan int, len(poll.expected))
	var requesters errgroup.Group
	for url, text := range poll.expected {
		requesters.Go(func() error {
			for n := 1; ; n++ {
				if err := getAndCheck(url, text); err != nil {
					return fmt.Errorf("%s: %w", url, err)
				}
				select {
				case <-done:
					counts <- n
					return nil
				case <-time.After(watchInterval):
				}
			}
		})
	}
	return func() {
		close(done)
		poll.t.check(requesters.Wait())
		for range poll.expected {
			poll.requests += <-counts
		}
	}
}

func getAndCheck(url, expected string) error {
	response, err := (&http.Client{Timeout: time.Minute}).Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if !strings.Contains(string(body), expected) {
		return errors.Join(err, fmt.Errorf("no %s in %.2000s", expected, body))
	}
	return err
}
