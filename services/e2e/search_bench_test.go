package e2e

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/shunt-cdc/shunt/services/e2e/dau"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
	"github.com/shunt-cdc/shunt/services/sinks/searchsink"
)

var benchRecords = flag.Int("records", 1_000_000, "records for BenchmarkFirstSeen; BenchmarkSearchSink takes a fifth")

// pageView is a record of the page log, of about 270 bytes.
func pageView(i, device int) []byte {
	return fmt.Appendf(nil, `{"mid":"mid_%d","user_id":"%d","province_id":"%d","channel":"web","is_new":"0","model":"Phone %d","operate_system":"Android 11.0",`+
		`"version_code":"v2.1.134","brand":"Brand","ts":%d,"page_id":"home","page_item":"%d","page_item_type":"sku_id","during_time":%d}`,
		device, device%50_000, device%34, device%20, 1_772_380_800_000+int64(i), i%1000, i%20_000)
}

func producePageViews(env *testbed.Env, n, devices int) string {
	const partitions = 4
	topic := env.CreateTopic("DWD_PAGE_LOG_TOPIC", partitions)
	var records []*kgo.Record
	for i := range n {
		device := int(int64(i) * 7919 % int64(devices))
		if records = append(records, &kgo.Record{Topic: topic, Partition: int32(device % partitions), Value: pageView(i, device)}); len(records) == 10_000 || i == n-1 {
			env.Produce(records...)
			records = nil
		}
	}
	return topic
}

// timeDrain times `shunt run` from the assignment of its partitions until it has committed their end offsets.
func timeDrain(p *testbed.Pipeline, topic string) (wall, cpu time.Duration) {
	shunt := p.StartInOneProcess()
	shunt.WaitForLog("assigned")
	began := time.Now()
	p.WaitCaughtUp(topic)
	wall = time.Since(began)
	shunt.Stop()
	return wall, shunt.Usage().CPU
}

// BenchmarkFirstSeen runs the daily-active-users example, with its two lookups, into Kafka.
func BenchmarkFirstSeen(b *testing.B) {
	testbed.NeedReal(b)
	kafka, n := testbed.StartKafka(b, testbed.KafkaOptions{Fast: true}), *benchRecords
	text := regexp.MustCompile(`opensearch: .*`).ReplaceAllString(dau.Example(b, "daily-active-users", ""), `kafka: {topic: "{prefix}DAU", key: "{row.mid}"}`)
	for _, devices := range []int{n / 10, n} {
		b.Run(fmt.Sprintf("first=%d%%", 100*devices/n), func(b *testing.B) {
			store := testbed.StartRedis(b)
			env := testbed.Connect(b, kafka.Brokers, store.URL())
			rows := map[string]any{}
			for id := range 50_000 {
				rows[fmt.Sprint("DIM:USER_INFO:", id)] = fmt.Sprintf(`{"id":%d,"login_name":"user%[1]d","phone_num":"15555550100","user_level":"1","birthday":"1990-05-01","gender":"F","create_time":"2025-01-01 00:00:00"}`, id)
				rows[fmt.Sprint("DIM:BASE_PROVINCE:", id%34)] = `{"id":1,"name":"北京","region_id":"1","area_code":"110000","iso_code":"CN-11","iso_3166_2":"CN-BJ"}`
			}
			if err := env.Redis.MSet(b.Context(), rows).Err(); err != nil {
				b.Fatal(err)
			}
			topic, p, idle := producePageViews(env, n, devices), env.Pipeline(text), store.Usage().CPU
			wall, cpu := timeDrain(p, topic)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(n)/wall.Seconds(), "records/s")
			b.ReportMetric(float64(cpu.Microseconds())/float64(n), "shunt-cpu-µs/record")
			b.ReportMetric(float64((store.Usage().CPU-idle).Microseconds())/float64(n), "redis-cpu-µs/record")
			b.ReportMetric(float64(env.Redis.MemoryUsage(b.Context(), "shunt:seen:first-visits:"+p.Name+":2026-03-02", 0).Val())/float64(devices), "bytes/key")
			if outputs := env.Read(env.Name + "DAU"); len(outputs) != devices || !bytes.Contains(outputs[0].Value, []byte(`"user_age":35,"province_name":"北京"`)) {
				b.Fatalf("%d outputs for %d devices, or they lack their lookups", len(outputs), devices)
			}
		})
	}
}

// BenchmarkSearchSink indexes the same documents alternately with Shunt and with a bare loader.
func BenchmarkSearchSink(b *testing.B) {
	testbed.NeedReal(b)
	b.Setenv("OPENSEARCH_JAVA_OPTS", "-Xms1g -Xmx1g")
	search, env, n := testbed.NewSearch(b), testbed.New(b), *benchRecords/5
	topic := producePageViews(env, n, n)
	loaders := []func(index string) time.Duration{
		func(index string) time.Duration { return loadBare(b, search.URL, index, n) },
		func(index string) time.Duration {
			wall, _ := timeDrain(env.Pipeline(fmt.Sprintf(`{pipeline: "{prefix}%s", opensearch: {url: %q}, sources: [{topic: %s, format: json}],
				routes: [{name: r, opensearch: {index: %[1]s, id: "{row.mid}"}}]}`, index, search.URL, topic)), topic)
			return wall
		},
	}
	const warmUp, timed = 2, 3
	var wall, serverCPU [2]time.Duration
	for i, loader := range []int{0, 1, 0, 1, 1, 0, 0, 1} {
		index := fmt.Sprint("run", i)
		search.Call(b, http.MethodPut, "/"+index, "")
		before := search.Server.Usage().CPU
		if took := loaders[loader](index); i >= warmUp {
			wall[loader], serverCPU[loader] = wall[loader]+took, serverCPU[loader]+search.Server.Usage().CPU-before
		}
		search.Call(b, http.MethodPost, "/"+index+"/_refresh", "")
		if count := search.Call(b, http.MethodGet, "/"+index+"/_count", ""); !strings.Contains(string(count), fmt.Sprintf(`"count":%d,`, n)) {
			b.Fatalf("%s has %s, want %d", index, count, n)
		}
		search.Call(b, http.MethodDelete, "/"+index, "")
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(timed*n)/wall[0].Seconds(), "bare-docs/s")
	b.ReportMetric(float64(timed*n)/wall[1].Seconds(), "shunt-docs/s")
	b.ReportMetric(100*wall[0].Seconds()/wall[1].Seconds(), "%-of-bare")
	b.ReportMetric(serverCPU[1].Seconds()/serverCPU[0].Seconds(), "server-cpu-ratio")
}

// loadBare times bulk requests that are built beforehand and have no document versions.
// Their size and concurrency are Shunt's limits.
func loadBare(b *testing.B, url, index string, n int) time.Duration {
	bodies := [][]byte{nil}
	for i := range n {
		if len(bodies[0]) > searchsink.MaxRequestBytes {
			bodies = append(bodies, bodies[0])
			bodies[0] = nil
		}
		bodies[0] = fmt.Appendf(bodies[0], "{\"index\":{\"_index\":%q,\"_id\":\"mid_%d\"}}\n%s\n", index, i, pageView(i, i))
	}
	var requests errgroup.Group
	requests.SetLimit(searchsink.Concurrency)
	began := time.Now()
	for _, body := range bodies {
		requests.Go(func() error {
			req, err := http.NewRequestWithContext(b.Context(), http.MethodPost, url+"/_bulk?filter_path=errors", bytes.NewReader(body))
			if err != nil {
				return err
			}
			req.Header.Set("Content-Type", "application/x-ndjson")
			resp, err := http.DefaultClient.Do(req)
			if err != nil {
				return err
			}
			defer resp.Body.Close()
			_, err = io.Copy(io.Discard, resp.Body)
			return err
		})
	}
	if err := requests.Wait(); err != nil {
		b.Fatal(err)
	}
	return time.Since(began)
}
