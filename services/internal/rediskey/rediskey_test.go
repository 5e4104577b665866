package rediskey

import (
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

func TestNamesStayAsUsersHaveStoredThem(t *testing.T) {
	cfg, err := config.Parse("f.yaml", []byte("pipeline: p"))
	if err != nil {
		t.Fatal(err)
	}
	p := mark.Partition{Topic: "t", Number: 3}
	for want, got := range map[string]string{
		"offsets:ODS:a:b":          Offsets(cfg, "ODS", "a:b"),
		"shunt:groups":             Groups,
		"shunt:positions:t:g":      Positions("t", "g"),
		"shunt:topics:g":           Topics("g"),
		"shunt:paused:g":           Paused("g"),
		"shunt:request:613a:g":     SeekRequestID("g", "a:"),
		"shunt:commits:g":          Commits("g"),
		"shunt:events:g":           Events("g"),
		"shunt:owners:g":           Owners("g"),
		"shunt:opensearch:":        OwnerPatternPrefix("opensearch"),
		"shunt:writers:g":          Writers("g"),
		"shunt:seen-clock:r:g":     FirstSeenClock("r", "g"),
		"shunt:seen-days:r:g":      FirstSeenDays("r", "g"),
		"shunt:seen:r:g:":          FirstSeenDayPrefix("r", "g"),
		"shunt:mark:t:3:g":         Mark(p, "g"),
		"shunt:outbox:t:3:g":       Outbox(p, "g"),
		"shunt:versions:t:g":       Versions("opensearch", "t", "g"),
		"shunt:versions-other:t:g": Versions("other", "t", "g"),
		"shunt:order:redis:g":      StampState("redis", "g"),
		"shunt:stamps-1:redis:g":   Stamps(1, "redis", "g"),
		"shunt:overtaken:redis:g:": StampReplacedPrefix("redis", "g"),
		"shunt:deployment:g":       Deployment("g"),
		"shunt:copied:g":           Copied("g"),
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
