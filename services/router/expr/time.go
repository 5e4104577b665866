package expr

import (
	"strconv"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // For an image without zone files.

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
)

// The functions on times. None reads the clock, so a replay gives the same result.
const (
	formatTimeFunction = "format_time"
	ageFunction        = "age"
)

func timeFunctions() []cel.EnvOption {
	return []cel.EnvOption{
		cel.Function(formatTimeFunction, cel.Overload(formatTimeFunction,
			[]*cel.Type{cel.DynType, cel.StringType, cel.StringType}, cel.DynType, cel.FunctionBinding(formatTime))),
		cel.Function(ageFunction, cel.Overload(ageFunction,
			[]*cel.Type{cel.DynType, cel.DynType, cel.StringType}, cel.DynType, cel.FunctionBinding(age))),
	}
}

// checkTimeLiterals finds a wrong zone or layout before it fails every record.
func checkTimeLiterals(root ast.Expr) (err error) {
	ast.PreOrderVisit(root, ast.NewExprVisitor(func(e ast.Expr) {
		name, args := e.AsCall().FunctionName(), e.AsCall().Args()
		if err != nil || name != formatTimeFunction && name != ageFunction || len(args) != 3 {
			return
		}
		if zone, ok := args[2].AsLiteral().(types.String); ok {
			_, err = Zone(string(zone))
		}
		if layout, ok := args[1].AsLiteral().(types.String); ok && err == nil && name == formatTimeFunction {
			_, err = appendTime(nil, time.Time{}, string(layout))
		}
	}))
	return err
}

var (
	zones   sync.Map
	errZone = errorf("expected a time zone such as Asia/Shanghai, UTC or +08:00")
)

// Zone returns a time zone by its name or offset. It refuses the machine's own, on which replicas may differ.
func Zone(name string) (*time.Location, error) {
	if zone, ok := zones.Load(name); ok {
		return zone.(*time.Location), nil
	}
	zone, err := time.LoadLocation(name)
	if t, offsetErr := time.Parse("-07:00", name); offsetErr == nil {
		_, offset := t.Zone()
		zone, err = time.FixedZone(name, offset), nil
	}
	// A name is a path too, and other spellings of one would fill the cache.
	if err != nil || name == "" || name == "Local" || name == "localtime" || strings.Contains(name, ".") || strings.Contains(name, "//") {
		return nil, errZone
	}
	zones.Store(name, zone)
	return zone, nil
}

var errTime = errorf("a time must be milliseconds since 1970, a timestamp or RFC 3339 text, in the years 1 to 9999")

// timeIn converts a time that is not null.
func timeIn(v, zoneName ref.Val) (t time.Time, err error) {
	zone, err := Zone(string(zoneName.(types.String)))
	if err != nil {
		return t, err
	}
	if ms, ok := asInt(v); ok {
		t = time.UnixMilli(ms)
	} else if timestamp, ok := v.ConvertToType(types.TimestampType).(types.Timestamp); ok {
		t = timestamp.Time
	} else {
		return t, errTime
	}
	if t = t.In(zone); t.Year() < 1 || t.Year() > 9999 {
		return t, errTime
	}
	return t, nil
}

func asInt(v ref.Val) (int64, bool) {
	if text, ok := v.(types.String); ok {
		n, err := strconv.ParseInt(string(text), 10, 64)
		return n, err == nil
	}
	n, ok := v.(types.Int)
	return int64(n), ok
}

// unwrapOptional unwraps an optional. It reports false for null or nothing, which the caller passes on as its result.
func unwrapOptional(v ref.Val) (ref.Val, bool) {
	if optional, ok := v.(*types.Optional); ok {
		if !optional.HasValue() {
			return v, false
		}
		v = optional.GetValue()
	}
	return v, v != types.NullValue
}

func formatTime(args ...ref.Val) ref.Val {
	v, ok := unwrapOptional(args[0])
	if !ok {
		return v
	}
	t, err := timeIn(v, args[2])
	if err != nil {
		return types.WrapErr(err)
	}
	text, err := appendTime(make([]byte, 0, 32), t, string(args[1].(types.String)))
	if err != nil {
		return types.WrapErr(err)
	}
	return types.String(text)
}

var (
	timeFields = [128]string{'Y': "2006", 'm': "01", 'd': "02", 'H': "15", 'M': "04", 'S': "05", 'z': "-0700", '%': "%"}
	errLayout  = errorf("a layout needs some of %%Y, %%m, %%d, %%H, %%M, %%S and %%z, such as %%Y-%%m-%%d, and no other %% but %%%%")
)

func appendTime(dst []byte, t time.Time, layout string) ([]byte, error) {
	if !strings.Contains(layout, "%") { // Such as yyyy-MM-dd, which would come out as it is.
		return nil, errLayout
	}
	for {
		text, rest, found := strings.Cut(layout, "%")
		if dst = append(dst, text...); !found {
			return dst, nil
		}
		if rest == "" || rest[0] >= 128 || timeFields[rest[0]] == "" {
			return nil, errLayout
		}
		dst, layout = t.AppendFormat(dst, timeFields[rest[0]]), rest[1:]
	}
}

// age counts whole years. A birthday on 29 February passes on 1 March in other years.
func age(args ...ref.Val) ref.Val {
	birthday, ok := unwrapOptional(args[0])
	if !ok {
		return birthday
	}
	v, ok := unwrapOptional(args[1])
	if !ok {
		return v
	}
	at, err := timeIn(v, args[2])
	if err != nil {
		return types.WrapErr(err)
	}
	born, ok := dateOf(birthday)
	years := at.Year() - born.Year()
	if at.Month() < born.Month() || at.Month() == born.Month() && at.Day() < born.Day() {
		years--
	}
	if !ok || years < 0 {
		return types.NullValue
	}
	return types.Int(years)
}

// dateOf reads a date as Maxwell and Canal write it, or as Debezium does: days since 1970.
func dateOf(v ref.Val) (time.Time, bool) {
	const maxDays = 100_000
	if days, ok := v.(types.Int); ok {
		return time.Unix(int64(days)*86400, 0).UTC(), -maxDays < days && days < maxDays
	}
	text, _ := v.(types.String)
	date, err := time.Parse(time.DateOnly, string(text[:min(len(text), len(time.DateOnly))]))
	return date, err == nil
}
