package shop

import (
	"math/rand/v2"
	"strconv"
	"time"
)

// valueFunc appends one column's JSON value.
type valueFunc func(dst []byte, r *rand.Rand) []byte

type column struct {
	name  string
	value valueFunc
}

// schema lists a table's columns, except for id, version and remark, which all tables have.
type schema struct {
	name  string
	fixed []column
	// updated is the column that an update sets.
	updated column
}

var factSchemas = []schema{
	{"order_info", []column{
		{"user_id", number(50_000)}, {"province_id", number(34)}, {"consignee", person},
		{"total_amount", money}, {"freight", money}, {"out_trade_no", digits(15)}, {"create_time", datetime},
	}, column{"order_status", oneOf("NEW", "PAID", "PACKED", "SHIPPED", "DELIVERED")}},
	{"order_detail", []column{
		{"order_id", number(9_000_000)}, {"sku_id", number(50_000)}, {"sku_name", product},
		{"order_price", money}, {"source_type", oneOf("search", "promotion", "feed")}, {"create_time", datetime},
	}, column{"sku_num", number(9)}},
	{"payment_info", []column{
		{"order_id", number(9_000_000)}, {"user_id", number(50_000)}, {"payment_type", oneOf("card", "wallet", "transfer")},
		{"trade_no", digits(28)}, {"total_amount", money}, {"create_time", datetime},
	}, column{"payment_status", oneOf("PENDING", "SETTLED", "REFUNDED")}},
	{"cart_info", []column{
		{"user_id", number(50_000)}, {"sku_id", number(50_000)}, {"sku_name", product},
		{"cart_price", money}, {"coupon_id", null}, {"create_time", datetime},
	}, column{"sku_num", number(9)}},
}

var dimensionSchemas = []schema{
	{"user_info", []column{
		{"name", person}, {"phone_num", digits(11)}, {"gender", oneOf("F", "M")},
		{"birthday", timeIn(time.DateOnly, 1960, 45)}, {"create_time", datetime},
	}, column{"user_level", number(5)}},
	{"sku_info", []column{
		{"spu_id", number(5000)}, {"sku_name", product}, {"weight", money},
		{"category_id", number(1100)}, {"create_time", datetime},
	}, column{"price", money}},
}

var (
	datetime = timeIn(time.DateTime, 2025, 1)
	person   = oneOf("customer A", "customer B", "customer C", "顾客甲", "顾客乙")
	// Maxwell writes emoji as escaped surrogate pairs.
	product = oneOf("cast iron teapot", "青花瓷茶壶", `oolong \uD83C\uDF75 250 g`, "bamboo tray", `12\" wok`, "linen apron", "rice cooker")
	words   = []string{
		"please", "leave", "at", "the", "front", "desk", "call", "before", "delivery", "gift", "wrap", "invoice",
		"needed", "fragile", "weekend", "only", "second", "floor", "repeat", "order", "请", "尽快", "发货", "谢谢",
	}
)

func null(dst []byte, _ *rand.Rand) []byte { return append(dst, "null"...) }

// money appends an amount with a trailing zero. A pipeline that converts the amount to a float would lose that
// zero.
func money(dst []byte, r *rand.Rand) []byte {
	dst = strconv.AppendInt(dst, r.Int64N(900)+1, 10)
	return append(dst, '.', byte('0'+r.IntN(10)), '0')
}

func number(limit int64) valueFunc {
	return func(dst []byte, r *rand.Rand) []byte { return strconv.AppendInt(dst, r.Int64N(limit)+1, 10) }
}

func digits(n int) valueFunc {
	return func(dst []byte, r *rand.Rand) []byte {
		dst = append(dst, '"')
		for range n {
			dst = append(dst, byte('0'+r.IntN(10)))
		}
		return append(dst, '"')
	}
}

// oneOf picks one of the texts at random. The texts must already be escaped for JSON.
func oneOf(texts ...string) valueFunc {
	return func(dst []byte, r *rand.Rand) []byte {
		return append(append(append(dst, '"'), texts[r.IntN(len(texts))]...), '"')
	}
}

// timeIn picks a time within the given number of years from the start of firstYear.
func timeIn(layout string, firstYear, years int) valueFunc {
	first := time.Date(firstYear, 1, 1, 0, 0, 0, 0, time.UTC)
	return func(dst []byte, r *rand.Rand) []byte {
		t := first.Add(time.Duration(r.Int64N(int64(years)*365*86400)) * time.Second)
		return append(t.AppendFormat(append(dst, '"'), layout), '"')
	}
}
