package router

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/google/go-cmp/cmp"

	"github.com/shunt-cdc/shunt/services/internal/config"
)

// checkExample runs messages through a pipeline of deploy/examples, and compares its outputs with want.
func checkExample(t *testing.T, name, topic string, want string, messages ...string) {
	t.Helper()
	redis := miniredis.RunT(t)
	_, _ = redis.SAdd("FACT:TABLES", "order_info", "user_info")
	_, _ = redis.SAdd("DIM:TABLES", "user_info")
	t.Setenv("REDIS_URL", "redis://"+redis.Addr())
	t.Setenv("MASK_KEY", "secret")
	cfg, err := config.Load(filepath.Join("..", "..", "deploy", "examples", name+".yaml"))
	check(t, err)
	explainer, err := NewExplainer(cfg, nil, nil)
	check(t, err)
	defer explainer.Close()
	got := "\n"
	for _, message := range messages {
		explanation, err := explainer.Explain(t.Context(), topic, []byte{}, []byte(message))
		check(t, err)
		for _, row := range explanation.Rows {
			for _, r := range row.Routes {
				for _, o := range r.Outputs {
					got += strings.Join(strings.Fields(fmt.Sprintln(o.Sink, o.Topic, o.GetKey(), o.GetValue())), " ") + "\n"
				}
				if strings.ToUpper(r.Reason) == r.Reason && r.Reason != "" {
					got += fmt.Sprintln("dead", r.Route, r.Detail)
				}
			}
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if keys := redis.Keys(); len(keys) != 2 {
		t.Errorf("explaining wrote to Redis, which has %v", keys)
	}
}

func TestDatabaseSplitExample(t *testing.T) {
	checkExample(t, "database-split", "ODS_BASE_DB", `
kafka DWD_ORDER_INFO_I 7 {"id":7,"total":59.90}
kafka DWD_ORDER_INFO_U 7 {"id":7,"total":0.00}
kafka DWD_USER_INFO_I 3 {"id":3,"name":"李"}
redis DIM:USER_INFO:3 {"id":3,"name":"李"}
kafka DWD_USER_INFO_D 3 {"id":3}
redis DIM:USER_INFO:3
`,
		`{"database":"shop","table":"order_info","type":"insert","data":{"id":7,"total":59.90}}`,
		`{"database":"shop","table":"order_info","type":"update","data":{"id":7,"total":0.00},"old":{"total":59.90}}`,
		`{"database":"shop","table":"user_info","type":"bootstrap-start","data":{}}`,
		`{"database":"shop","table":"user_info","type":"bootstrap-insert","data":{"id":3,"name":"李"}}`,
		`{"database":"shop","table":"cart","type":"insert","data":{"id":1}}`,
		`{"database":"shop","table":"user_info","type":"delete","data":{"id":3}}`)
}

func TestLogSplitExample(t *testing.T) {
	const page = `{"mid":"m","user_id":"2","province_id":"3","channel":"web","is_new":"1","model":"X","operate_system":"os","version_code":"v2","brand":"B","ts":9,` +
		`"page_id":"home","last_page_id":"mine","page_item":"4","page_item_type":"sku","during_time":50,"sourceType":"query"`
	checkExample(t, "log-split", "ODS_BASE_LOG", `
kafka DWD_PAGE_LOG_TOPIC `+page+`}
kafka DWD_PAGE_DISPLAY_TOPIC `+page+`,"display_type":"ad","display_item":"5","display_item_type":"sku","display_order":1,"display_pos_id":2}
kafka DWD_PAGE_DISPLAY_TOPIC `+page+`,"display_order":2}
kafka DWD_PAGE_ACTION_TOPIC `+page+`,"action_id":"buy","action_item":"6","action_item_type":"sku","action_ts":8}
kafka DWD_START_LOG_TOPIC {"mid":"n","ts":1,"entry":"icon","open_ad_id":4,"loading_time_ms":30,"open_ad_ms":20,"open_ad_skip_ms":0}
kafka DWD_ERROR_LOG_TOPIC {"page":{},"displays":[{}],"start":{},"err":{"code":1}}
`,
		`{"common":{"ar":"3","ba":"B","ch":"web","is_new":"1","md":"X","mid":"m","os":"os","uid":"2","vc":"v2"},
		  "actions":[{"action_id":"buy","item":"6","item_type":"sku","ts":8}],
		  "displays":[{"display_type":"ad","item":"5","item_type":"sku","order":1,"pos_id":2},{"order":2}],
		  "page":{"during_time":50,"item":"4","item_type":"sku","last_page_id":"mine","page_id":"home","source_type":"query"},"ts":9}`,
		`{"common":{"mid":"n"},"err":null,"displays":[{}],"start":{"entry":"icon","loading_time":30,"open_ad_id":4,"open_ad_ms":20,"open_ad_skip_ms":0},"ts":1}`,
		`{"page":{},"displays":[{}],"start":{},"err":{"code":1}}`)
}

func TestClickSplitExample(t *testing.T) {
	checkExample(t, "click-split", "clicks", `
kafka clicks-mary Mary {"user":"Mary","url":"./home","at":"1970-01-01T00:00:01.5Z"}
kafka clicks-bob Bob {"user":"Bob","page":"./prod"}
kafka clicks-main Alice {"user":"Alice","url":"./cart","timestamp":3000}
`,
		`{"user":"Mary","url":"./home","timestamp":1500}`,
		`{"user":"Bob","url":"./prod?id=1","timestamp":2000}`,
		`{"user":"Alice","url":"./cart","timestamp":3000}`)
}

func TestShardMergeExample(t *testing.T) {
	// printf ann@example.com | openssl dgst -sha256 -hmac secret
	const ann = `{"id":"1","phone":"*******0100","email":"beac5748fe881f214ea8b8f7b35dd2452f728e8939045499f8fbe659da95f40f","shard":"shop_00.user_01"}`
	const other = `{"id":"2","phone":null,"email":null,"shard":"shop_07.user_42"}`
	checkExample(t, "shard-merge", "canal-shop-1", `
kafka users 1 `+ann+`
redis DIM:USER:1 `+ann+`
kafka users 2 `+other+`
redis DIM:USER:2 `+other+`
redis DIM:USER:2
`,
		`{"database":"shop_00","table":"user_01","type":"INSERT","pkNames":["id"],"data":[{"id":"1","phone":"15555550100","email":"ann@example.com","password":"p","deleted":"0"}]}`,
		`{"database":"shop_07","table":"user_42","type":"INSERT","pkNames":["id"],"data":[{"id":"2","phone":null,"email":null,"deleted":"0"}]}`,
		`{"database":"shop_07","table":"user_42","type":"UPDATE","pkNames":["id"],"data":[{"id":"2","deleted":"1"}],"old":[{"deleted":"0"}]}`,
		`{"database":"shop_07","table":"user_log","type":"INSERT","pkNames":["id"],"data":[{"id":"3"}]}`)
}
