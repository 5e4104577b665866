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

// watchInterval is the page's. Scrapers are slower, but at their pace most runs would see no scrape.
const watchInterval = time.Second

// watched prints what a backlog costs Shunt with and without a scraper and an open flow page.
func (l *lab) watched(t *scope, w workload.Workload) {
	records := cmp.Or(l.records, w.Records*1_000_000/workload.Base.Records)
	s := l.newStage(t, w, records, forThroughput, []string{report.Shunt})
	shunt := s.contestants[0]
	a := newAudience(t, shunt.pipeline)
	log.Print("warming up")
	shunt.beside = a.watch
	s.warmUp()
	a.requests = 0

	var with, without []drained
	for run := range l.runs {
		// Each goes first in turn, so that a drift in the machine's speed favours neither.
		for _, watch := range []bool{run%2 == 1, run%2 == 0} {
			runs, name := &without, "alone"
			shunt.beside = nil
			if watch {
				runs, name, shunt.beside = &with, "watched", a.watch
			}
			pageCPU := meter(t, a.page)
			s.round(backlog{s.data.Messages, 1}, func(_ *contestant, d drained) {
				d.cpu = append(d.cpu, pageCPU()...)
				log.Printf("run %d: %s %v", run+1, name, d.figures())
				*runs = append(*runs, d)
			})
		}
	}
	fmt.Printf("\n%s: %d records of %d bytes in %d partitions. Outputs checked. Medians of %d pairs of runs.\n",
		w.Title, records, s.data.AverageBytes(), w.Partitions, l.runs)
	fmt.Printf("Watched: each service is scraped and the page is polled once a second, %d requests in all.\n\n", a.requests)
	printWatched(with, without)
}

// printWatched gives the ratio within each pair, as runs that are close in time share the machine's speed.
func printWatched(with, without []drained) {
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', tabwriter.AlignRight)
	defer out.Flush()
	line := func(label string, digits int, figure func(drained) float64) {
		var a, b, ratios report.Sample
		for i := range with {
			a, b = append(a, figure(with[i])), append(b, figure(without[i]))
			ratios = append(ratios, a[i]/b[i])
		}
		fmt.Fprintf(out, "%-28s\t%.*f\t%.*f\t%.3f\t%.3f\t%.3f\t\n",
			label, digits, a.Median(), digits, b.Median(), ratios.Median(), slices.Min(ratios), slices.Max(ratios))
	}
	fmt.Fprint(out, "\twatched\talone\tratio\tlowest\thighest\t\n")
	line("Records/s", 0, func(d drained) float64 { return float64(d.records) / d.seconds })
	line("CPU seconds, with shunt ui's", 2, func(d drained) float64 { return total(d.cpu) })
	line("Servers' CPU seconds", 2, func(d drained) float64 { return d.kafkaCPU + d.redisCPU })
}

// audience makes the requests of Prometheus and of an open flow page.
type audience struct {
	t    *scope
	page *testbed.Process
	// expected holds, by URL, a text that shows an answer to be the real thing.
	expected map[string]string
	requests int
}

func newAudience(t *scope, p *testbed.Pipeline) *audience {
	address := testbed.FreeAddr(t)
	a := &audience{
		t: t, page: testbed.NewProcess(t, "ui", testbed.Binary(t), "ui", "-c", p.File, "--listen", address),
		expected: map[string]string{"http://" + address + "/api/state": `"destination":`},
	}
	a.page.Start()
	a.page.WaitForLog(address)
	for _, r := range p.Replicas() {
		a.expected["http://"+r.HTTP+"/metrics"] = "shunt_service_info"
	}
	return a
}

// watch asks at once, and then after each watchInterval until it is stopped.
func (a *audience) watch() (stop func()) {
	done, counts := make(chan struct{}), make(chan int, len(a.expected))
	var askers errgroup.Group
	for url, text := range a.expected {
		askers.Go(func() error {
			for n := 1; ; n++ {
				if err := ask(url, text); err != nil {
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
		a.t.check(askers.Wait())
		for range a.expected {
			a.requests += <-counts
		}
	}
}

func ask(url, expected string) error {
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
