package metrics

import "github.com/prometheus/client_golang/prometheus"

// Metric describes a metric whose values a service already keeps for other purposes. A Collector
// reads the values at each scrape, so the metric adds no work for each record.
type Metric struct {
	desc      *prometheus.Desc
	valueType prometheus.ValueType
}

// Counter declares a metric whose value only rises.
func Counter(name, help string, labels ...string) *Metric {
	return &Metric{prometheus.NewDesc(name, help, labels, nil), prometheus.CounterValue}
}

// Gauge declares a metric whose value may rise and fall.
func Gauge(name, help string, labels ...string) *Metric {
	return &Metric{prometheus.NewDesc(name, help, labels, nil), prometheus.GaugeValue}
}

const maxLabels = 3

// series is a metric with the values of its labels. The labels are an array, so that a series can
// be a map key.
type series struct {
	metric     *Metric
	labelCount int
	labels     [maxLabels]string
}

// Scrape holds the value of each series in one scrape.
type Scrape map[series]float64

// Add adds value to the series with these labels. Several calls with the same labels are summed, so
// a service may keep more detailed counts than the metric shows.
func (s Scrape) Add(m *Metric, value float64, labels ...string) {
	key := series{metric: m, labelCount: len(labels)}
	copy(key.labels[:], labels)
	s[key] += value
}

// Flag adds 1 to the series with these labels if set is true. Otherwise it only makes sure that the
// series exists.
func (s Scrape) Flag(m *Metric, set bool, labels ...string) {
	s.Add(m, 0, labels...)
	if set {
		s.Add(m, 1, labels...)
	}
}

// Collector is a prometheus.Collector made from a function that fills in a Scrape.
type Collector func(Scrape)

// Describe implements prometheus.Collector, and describes no metrics. To find the descriptions, the
// registry would have to collect once, before the service has started.
func (Collector) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (read Collector) Collect(out chan<- prometheus.Metric) {
	scrape := Scrape{}
	read(scrape)
	for key, value := range scrape {
		metric, err := prometheus.NewConstMetric(key.metric.desc, key.metric.valueType, value, key.labels[:key.labelCount]...)
		if err != nil {
			metric = prometheus.NewInvalidMetric(key.metric.desc, err)
		}
		out <- metric
	}
}
