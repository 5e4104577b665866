package keeper

import (
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

// current is the target that leaves every sink where it is.
const current = "current"

// Targets lists the words that a seek's target may be.
var Targets = []string{config.Earliest, config.Latest, current}

// target is a SeekRequest's `to`. It is a word, unless one of the other fields is set.
type target struct {
	text   string
	offset *int64
	time   time.Time
}

func parseTarget(text string, now time.Time) (target, error) {
	t := target{text: text}
	offset, offsetErr := strconv.ParseUint(text, 10, 62)
	ago, agoErr := time.ParseDuration(text)
	at, timeErr := time.Parse(time.RFC3339, text)
	switch {
	case text == config.Earliest, text == config.Latest, text == current:
		return t, nil
	case offsetErr == nil:
		t.offset = new(int64(offset))
		return t, nil
	case agoErr == nil && strings.HasPrefix(text, "-") && ago < 0:
		t.time = now.Add(ago).Truncate(time.Millisecond)
		t.text = t.time.UTC().Format(time.RFC3339Nano)
	case timeErr == nil:
		t.time = at
	default:
		return t, rpc.Invalidf("to: expected earliest, latest, current, an offset, a time ago such as -1h30m, or a time with its zone such as 2026-01-31T08:00:00+08:00")
	}
	// Kafka would take a future time as the end, and small negative ones as words of its own.
	if t.time.After(now) || t.time.UnixMilli() <= 0 {
		return t, rpc.Errorf(codes.OutOfRange, "OUT_OF_RANGE", "to: %s is not between 1970 and now", t.text)
	}
	return t, nil
}
