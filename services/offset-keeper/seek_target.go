package keeper

import (
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

// targetCurrent is the target that moves no sink. It undoes an edit of the offsets hash.
const targetCurrent = "current"

// SeekTargets lists the words that a seek's target may be.
var SeekTargets = []string{config.Earliest, config.Latest, targetCurrent}

// seekTarget is the parsed `to` of a SeekRequest: an offset, a time, or one of SeekTargets if neither
// offset nor time is set.
type seekTarget struct {
	text   string
	offset *int64
	time   time.Time
}

func parseTarget(text string, now time.Time) (seekTarget, error) {
	t := seekTarget{text: text}
	offset, offsetErr := strconv.ParseUint(text, 10, 62)
	ago, agoErr := time.ParseDuration(text)
	at, timeErr := time.Parse(time.RFC3339, text)
	switch {
	case text == config.Earliest, text == config.Latest, text == targetCurrent:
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
	// Kafka would resolve a future time to the end of the partition. It would read a small negative
	// timestamp as a special value, such as -1 for the latest offset.
	if t.time.After(now) || t.time.UnixMilli() <= 0 {
		return t, rpc.Errorf(codes.OutOfRange, "OUT_OF_RANGE", "to: %s is not between 1970 and now", t.text)
	}
	return t, nil
}
