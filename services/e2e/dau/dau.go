// Package dau generates traffic for the three example pipelines that compute daily active users
// (DAU). It works out the expected documents with plain maps, independently of Shunt's code.
package dau

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

const (
	partitions = 3
	// Some visits name a user or province beyond these counts, so that some lookups miss.
	users, provinces = 200, 30
	indexPrefix      = "gmall_dau_info_"
)

var (
	shanghai       = time.FixedZone("", 8*3600)
	midnight       = time.Date(2026, 3, 2, 0, 0, 0, 0, shanghai)
	serverSettings = regexp.MustCompile(`(?m)^(kafka|redis|opensearch): .*$`)
)

type object = map[string]any

// Traffic is the source records of one test, and the documents that they must give. Only one
// goroutine may use it at a time.
type Traffic struct {
	// Database, Log and Pages are the three pipelines' source topics.
	Database, Log, Pages string

	t      testing.TB
	env    *testbed.Env
	search *testbed.Search
	random *rand.Rand
	sent   int
	rows   map[string]object
	want   map[string]object
}

// New creates the topics and the index template, and writes the dimensions' changes.
func New(t testing.TB, env *testbed.Env, search *testbed.Search, seed uint64) *Traffic {
	t.Helper()
	tr := &Traffic{
		Database: env.CreateTopic("ODS_BASE_DB", 1), Log: env.CreateTopic("ODS_BASE_LOG", partitions), Pages: env.CreateTopic("DWD_PAGE_LOG_TOPIC", partitions),
		t: t, env: env, search: search, random: rand.New(rand.NewPCG(seed, 0)), rows: map[string]object{}, want: map[string]object{},
	}
	if search.Server != nil {
		search.Call(t, http.MethodPut, "/_index_template/gmall_dau_info", readExample(t, "daily-active-users.index-template.json"))
	}
	tr.must(env.Redis.SAdd(t.Context(), "DIM:TABLES", "user_info", "base_province").Err())
	tr.must(env.Redis.SAdd(t.Context(), "FACT:TABLES", "order_info").Err())
	tr.writeDimensions()
	return tr
}

func (tr *Traffic) must(err error) {
	tr.t.Helper()
	if err != nil {
		tr.t.Fatal(err)
	}
}

func readExample(t testing.TB, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(testbed.Root(t), "deploy", "examples", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// Example returns a pipeline file from deploy/examples, in the form that package testbed
// takes. searchURL may be empty.
func Example(t testing.TB, name, searchURL string) string {
	t.Helper()
	text := strings.NewReplacer("pipeline: ", "pipeline: {prefix}", "ODS_", "{prefix}ODS_", "DWD_", "{prefix}DWD_").Replace(serverSettings.ReplaceAllString(readExample(t, name+".yaml"), ""))
	if searchURL != "" {
		text += fmt.Sprintf("opensearch: {url: %q}\n", searchURL)
	}
	return text
}

func (tr *Traffic) encode(value any) []byte {
	text, err := json.Marshal(value)
	tr.must(err)
	return text
}

func (tr *Traffic) writeDimensions() {
	var messages []string
	change := func(table, kind string, row object) {
		messages = append(messages, string(tr.encode(object{"database": "gmall", "table": table, "type": kind, "ts": 1, "data": row})))
		if tr.rows[fmt.Sprint(table, row["id"])] = row; kind == "delete" {
			delete(tr.rows, fmt.Sprint(table, row["id"]))
		}
	}
	for id := range provinces {
		change("base_province", "insert", object{"id": id, "name": fmt.Sprint("省", id), "iso_code": fmt.Sprint("CN-", id), "iso_3166_2": fmt.Sprint("CN-X", id), "area_code": fmt.Sprint(id, "0000")})
	}
	for id := range users {
		// Many users have their birthday on one of the two days that the log covers.
		born := time.Date(1970+tr.random.IntN(35), 2, 28+tr.random.IntN(4), 0, 0, 0, 0, time.UTC).Format(time.DateOnly)
		change("user_info", "insert", object{"id": id, "gender": "F", "birthday": born})
		if kind := []string{"update", "delete", "", "", ""}[id%5]; kind != "" {
			change("user_info", kind, object{"id": id, "gender": "M", "birthday": born})
		}
	}
	tr.env.ProduceValues(tr.Database, messages...)
}

// Send writes the app log's next n records. Their event times rise with random jitter, and
// pass midnight after about a thousand records.
func (tr *Traffic) Send(n int) {
	tr.t.Helper()
	tr.env.Produce(tr.Next(n)...)
}

// Next returns the app log's next n records, for a caller that produces them itself.
func (tr *Traffic) Next(n int) []*kgo.Record {
	records := make([]*kgo.Record, n)
	for i := range records {
		tr.sent++
		device := tr.random.IntN(20 + min(tr.sent/8, 4000))
		at := midnight.Add(time.Duration(tr.sent-1000+tr.random.IntN(1200)-600) * time.Second)
		common := object{"mid": fmt.Sprint("mid_", device), "ar": fmt.Sprint(tr.random.IntN(provinces + 2))}
		if tr.random.IntN(10) > 0 {
			common["uid"] = fmt.Sprint(tr.random.IntN(users + 20))
		}
		page := object{"page_id": "home", "during_time": tr.sent}
		record := object{"common": common, "page": page, "ts": at.UnixMilli()}
		switch tr.random.IntN(8) {
		case 0:
			record["err"] = object{"error_code": 1}
		case 1:
			delete(record, "page")
			record["start"] = object{"entry": "icon"}
		case 2, 3:
			page["last_page_id"] = "home"
		default:
			tr.expectVisit(common, at)
		}
		records[i] = &kgo.Record{Topic: tr.Log, Partition: int32(device % partitions), Value: tr.encode(record)}
	}
	return records
}

// expectVisit adds the expected document for a visit, unless the device has already visited on that day.
func (tr *Traffic) expectVisit(common object, at time.Time) {
	day := at.Format(time.DateOnly)
	name := fmt.Sprint(indexPrefix, day, "/", common["mid"])
	if tr.want[name] != nil {
		return
	}
	document := object{
		"mid": common["mid"], "province_id": common["ar"], "page_id": "home", "during_time": float64(tr.sent),
		"ts": float64(at.UnixMilli()), "dt": day, "hr": at.Format("15"),
	}
	if id, known := common["uid"]; known {
		document["user_id"] = id
	}
	if user := tr.rows[fmt.Sprintf("user_info%v", common["uid"])]; user != nil {
		years := 0
		for born, _ := time.ParseInLocation(time.DateOnly, user["birthday"].(string), shanghai); !born.AddDate(years+1, 0, 0).After(at); {
			years++
		}
		document["user_gender"], document["user_age"] = user["gender"], float64(years)
	}
	if province := tr.rows[fmt.Sprintf("base_province%v", common["ar"])]; province != nil {
		document["province_name"], document["province_iso_code"] = province["name"], province["iso_code"]
		document["province_3166_2"], document["province_area_code"] = province["iso_3166_2"], province["area_code"]
	}
	tr.want[name] = document
}

// Verify fails the test unless the indexes hold exactly the expected documents for all
// records sent. It returns the number of documents.
func (tr *Traffic) Verify() int {
	tr.t.Helper()
	got, days := map[string]object{}, map[any]bool{}
	for name, source := range tr.search.Documents(tr.t, indexPrefix) {
		var document object
		tr.must(json.Unmarshal([]byte(source), &document))
		got[name], days[document["dt"]] = document, true
	}
	if diff := cmp.Diff(tr.want, got); diff != "" || len(days) < 2 {
		tr.t.Errorf("%d documents over %d days, want %d (-want +got):\n%.4000s", len(got), len(days), len(tr.want), diff)
	}
	return len(got)
}
