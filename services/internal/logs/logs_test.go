package logs

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestALongOutageStaysReadable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		log := slog.New(slog.NewTextHandler(&out, nil))
		var repeated RepeatedError
		for port := range 3000 {
			repeated.Warn(log, "held", fmt.Errorf("connection from port %d reset", port))
			time.Sleep(100 * time.Millisecond)
		}
		repeated.End(log, "flowing")
		repeated.End(log, "flowing")
		if held, flowing := strings.Count(out.String(), "msg=held"), strings.Count(out.String(), "msg=flowing"); held != 12 || flowing != 1 {
			t.Errorf("five minutes gave:\n%s", &out)
		}
		if repeated.Latest() != "" {
			t.Error("the trouble outlasted its end")
		}
	})
}
