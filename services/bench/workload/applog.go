package workload

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
)

// field is a JSON member, with its name in the log and in the flat output.
type field struct{ in, out, value string }

// appLog generates an app's log: launches, page views with their displays and actions, and errors.
func appLog(d *Data, n int) {
	r := logGenerator{rand.New(rand.NewPCG(11, 11))}
	for i := range n {
		d.Messages = append(d.Messages, r.message(1_790_000_000_000+int64(i)*3))
	}
}

type logGenerator struct{ *rand.Rand }

func (r logGenerator) number(limit int) string { return strconv.Itoa(1 + r.IntN(limit)) }
func (r logGenerator) digits(limit int) string { return `"` + r.number(limit) + `"` }
func (r logGenerator) text(choices ...string) string {
	return `"` + choices[r.IntN(len(choices))] + `"`
}

// sometimesOmit returns "" with a probability of 1/times, and otherwise value.
func (r logGenerator) sometimesOmit(times int, value string) string {
	if r.IntN(times) == 0 {
		return ""
	}
	return value
}

func (r logGenerator) message(ts int64) Message {
	mid := "mid_" + r.number(200_000)
	common := []field{
		{"mid", "mid", `"` + mid + `"`}, {"is_new", "is_new", r.text("0", "0", "1")}, {"uid", "user_id", r.sometimesOmit(5, r.digits(50_000))},
		{"ar", "province_id", r.digits(34)}, {"ch", "channel", r.text("web", "appstore", "preinstalled")},
		{"md", "model", r.text("Phone 8", "Phone 12 Pro", "Tablet S")}, {"os", "operate_system", r.text("Android 15.0", "iOS 18.2")},
		{"vc", "version_code", r.text("v2.1.134", "v2.1.132")}, {"ba", "brand", r.text("north", "south", "east")},
	}
	timestamp := field{"ts", "ts", strconv.FormatInt(ts, 10)}
	record := []field{{in: "common", value: nested(common)}}
	m, shared := Message{Key: []byte(mid)}, append(slices.Clip(common), timestamp)
	emit := func(topic string, parts ...[]field) {
		m.Facts = append(m.Facts, Fact{topic, Checksum(nil, []byte(object(slices.Concat(parts...), func(f field) string { return f.out })))})
	}
	if r.IntN(10) == 0 {
		start := r.start()
		record = append(record, field{in: "start", value: nested(start)})
		emit("DWD_START_LOG_TOPIC", shared, start)
	} else {
		page := r.page()
		record = append(record, field{in: "page", value: nested(page)})
		emit("DWD_PAGE_LOG_TOPIC", shared, page)
		list := func(name, topic string, n int, element func(i int) []field) {
			var text strings.Builder
			for i := range n {
				e := element(i)
				text.WriteString("," + nested(e))
				emit(topic, shared, page, e)
			}
			if n > 0 {
				record = append(record, field{in: name, value: "[" + text.String()[1:] + "]"})
			}
		}
		list("displays", "DWD_PAGE_DISPLAY_TOPIC", r.IntN(10)-4, r.display)
		list("actions", "DWD_PAGE_ACTION_TOPIC", r.IntN(6)-3, func(i int) []field { return r.action(ts + int64(i)) })
	}
	failed := r.IntN(40) == 0
	if failed {
		record = append(record, field{in: "err", value: fmt.Sprintf(`{"error_code":%s,"msg":"timeout\n\tat Cart.load"}`, r.number(4000))})
	}
	m.Value = []byte(nested(append(record, timestamp)))
	if failed {
		m.Facts = []Fact{{"DWD_ERROR_LOG_TOPIC", Checksum(nil, m.Value)}}
	}
	return m
}

func (r logGenerator) start() []field {
	return []field{
		{"entry", "entry", r.text("icon", "notice", "install")}, {"open_ad_id", "open_ad_id", r.number(20)},
		{"loading_time", "loading_time_ms", r.number(20_000)}, {"open_ad_ms", "open_ad_ms", r.number(9000)},
		{"open_ad_skip_ms", "open_ad_skip_ms", r.number(3000)},
	}
}

func (r logGenerator) page() []field {
	pages := []string{"home", "search", "good_list", "good_detail", "cart", "payment"}
	return []field{
		{"page_id", "page_id", r.text(pages...)}, {"last_page_id", "last_page_id", r.sometimesOmit(4, r.text(pages...))},
		{"item", "page_item", r.sometimesOmit(2, r.digits(50_000))}, {"item_type", "page_item_type", r.sometimesOmit(2, r.text("sku_id", "keyword"))},
		{"during_time", "during_time", r.number(20_000)}, {"source_type", "sourceType", r.sometimesOmit(2, r.text("query", "promotion"))},
	}
}

func (r logGenerator) display(i int) []field {
	return []field{
		{"display_type", "display_type", r.text("query", "promotion", "recommend")}, {"item", "display_item", r.digits(50_000)},
		{"item_type", "display_item_type", r.text("sku_id", "activity_id")}, {"order", "display_order", strconv.Itoa(i + 1)},
		{"pos_id", "display_pos_id", r.number(5)},
	}
}

func (r logGenerator) action(ts int64) []field {
	return []field{
		{"action_id", "action_id", r.text("cart_add", "favor_add", "get_coupon")}, {"item", "action_item", r.digits(50_000)},
		{"item_type", "action_item_type", r.text("sku_id", "coupon_id")}, {"ts", "action_ts", strconv.FormatInt(ts, 10)},
	}
}

func nested(fields []field) string { return object(fields, func(f field) string { return f.in }) }

// object encodes fields as a JSON object, and leaves out those with no value. At least one field must have a value.
func object(fields []field, name func(field) string) string {
	text := make([]byte, 0, 512)
	for _, f := range fields {
		if f.value != "" {
			text = append(append(append(append(text, `,"`...), name(f)...), `":`...), f.value...)
		}
	}
	text[0] = '{'
	return string(append(text, '}'))
}
