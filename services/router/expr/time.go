package expr

import (
	"strconv"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // Embeds the time zones, for a container image that has no zone files.

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
)

// The time functions. They never read the clock, so a record that is read again gives the same result.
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

// checkTimeLiterals checks the zones and layouts that are written as literals. A wrong one is then
// reported at compile time, instead of failing on every record.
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

// Zone returns the time zone for a name or an offset, such as Asia/Shanghai or +08:00. It refuses
// the machine's local zone, because that zone may differ between replicas.
func Zone(name string) (*time.Location, error) {
	if zone, ok := zones.Load(name); ok {
		return zone.(*time.Location), nil
	}
	zone, err := time.LoadLocation(name)
	if t, offsetErr := time.Parse("-07:00", name); offsetErr == nil {
		_, offset := t.Zone()
		zone, err = time.FixedZone(name, offset), nil
	}
	// LoadLocation treats the name as a file path. Names with "." or "//" are refused, because they
	// give endless spellings of one zone, which would fill the cache.
	if err != nil || name == "" || name == "Local" || name == "localtime" || strings.Contains(name, ".") || strings.Contains(name, "//") {
		return nil, errZone
	}
	zones.Store(name, zone)
	return zone, nil
}

var errTime = errorf("a time must be milliseconds since 1970, a timestamp or RFC 3339 text, in the years 1 to 9999")

// timeIn converts v to a time in the named zone. v holds milliseconds since 1970, a CEL timestamp
// or RFC 3339 text, and must not be null.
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

// unwrapOptional returns the value inside an optional, or v itself if v is not an optional. It
// returns false for null and for an empty optional. The caller then returns that value as its own
// result.
func unwrapOptional(v ref.Val) (ref.Val, bool) {
	if optional, ok := v.(*types.Optional); ok {
		if !optional.HasValue() {
			return v, false
		}
		v = optional.GetValue()
	}
	return v, v != types.NullValue
}

// formatTime implements format_time(time, layout, zone).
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

// appendTime appends t in a layout with strftime's directives, such as %Y-%m-%d.
func appendTime(dst []byte, t time.Time, layout string) ([]byte, error) {
	if !strings.Contains(layout, "%") { // A layout such as yyyy-MM-dd would be copied to the output unchanged.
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

// age implements age(birthday, time, zone), in whole years. In years without a 29 February, a
// birthday on that day counts from 1 March. The result is null for an invalid or future birthday.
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

// dateOf reads a date. Maxwell and Canal write text that starts with YYYY-MM-DD, and Debezium
// writes the number of days since 1970.
func dateOf(v ref.Val) (time.Time, bool) {
	const maxDays = 100_000
	if days, ok := v.(types.Int); ok {
		return time.Unix(int64(days)*86400, 0).UTC(), -maxDays < days && days < maxDays
	}
	text, _ := v.(types.String)
	date, err := time.Parse(time.DateOnly, string(text[:min(len(text), len(time.DateOnly))]))
	return date, err == nil
}
