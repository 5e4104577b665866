package traps

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// storeVersion writes a partition's state by hand, as a crash would leave it:
// the keeper at 1, Kafka's mark at 2 and Redis's at 3.
func storeVersion(t *testing.T, version string) (*testbed.Bed, *testbed.Pipeline, string) {
	t.Parallel()
	bed := testbed.New(t)
	source, ctx := bed.CreateTopic("ODS", 1), t.Context()
	p := bed.Pipeline(split)
	bed.ProduceValues(source, change("fact", row(0)), change("fact", row(1)), change("dim", row(2)), change("fact", row(3)), change("dim", row(4)))
	const position = `{"timeline":1767225600000,"offset":1,"start":0}`
	bed.Redis.HSet(ctx, p.OffsetsKey(source), "0", "1")
	bed.Redis.HSet(ctx, "shunt:positions:"+source+":"+p.Name, "0", `{"version":`+version+`,"sinks":{"kafka":`+position+`,"redis":`+position+`},"written":1}`)
	bed.Redis.Set(ctx, "shunt:mark:"+source+":0:"+p.Name, "shunt:1:1767225600000:3", 0)
	must(bed.Admin.CommitOffsets(ctx, p.Name, kadm.Offsets{source: {0: {Topic: source, At: 2, LeaderEpoch: -1, Metadata: "shunt:1:1767225600000:2"}}}))
	return bed, p, source
}

func TestStateOfFormatVersion1Opens(t *testing.T) {
	bed, p, source := storeVersion(t, "1")
	p.StartAsOne()
	p.WaitCaughtUp(source)
	wantValues(t, bed, row(3))
	if keys := bed.Redis.Keys(t.Context(), "DIM:*").Val(); strings.Join(keys, " ") != "DIM:4" {
		t.Errorf("the rows written are %v", keys)
	}
}

func TestStateOfALaterFormatHoldsTheFlow(t *testing.T) {
	bed, p, _ := storeVersion(t, "2")
	p.StartAsOne().WaitForLog("a later release of Shunt wrote it")
	wantValues(t, bed)
}
