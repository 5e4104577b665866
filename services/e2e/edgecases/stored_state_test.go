package edgecases

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// storeStateOfVersion writes a partition's state by hand, as a crash would leave it:
// the keeper at 1, Kafka's mark at 2 and Redis's at 3.
func storeStateOfVersion(t *testing.T, version string) (*testbed.Env, *testbed.Pipeline, string) {
	t.Parallel()
	env := testbed.New(t)
	source, ctx := env.CreateTopic("ODS", 1), t.Context()
	p := env.Pipeline(splitPipeline)
	env.ProduceValues(source, maxwellInsert("fact", row(0)), maxwellInsert("fact", row(1)), maxwellInsert("dim", row(2)), maxwellInsert("fact", row(3)), maxwellInsert("dim", row(4)))
	const position = `{"timeline":1767225600000,"offset":1,"start":0}`
	env.Redis.HSet(ctx, p.OffsetsKey(source), "0", "1")
	env.Redis.HSet(ctx, "shunt:positions:"+source+":"+p.Name, "0", `{"version":`+version+`,"sinks":{"kafka":`+position+`,"redis":`+position+`},"written":1}`)
	env.Redis.Set(ctx, "shunt:mark:"+source+":0:"+p.Name, "shunt:1:1767225600000:3", 0)
	must(env.Admin.CommitOffsets(ctx, p.Name, kadm.Offsets{source: {0: {Topic: source, At: 2, LeaderEpoch: -1, Metadata: "shunt:1:1767225600000:2"}}}))
	return env, p, source
}

func TestStateOfFormatVersion1Opens(t *testing.T) {
	env, p, source := storeStateOfVersion(t, "1")
	p.StartInOneProcess()
	p.WaitCaughtUp(source)
	wantValues(t, env, row(3))
	if keys := env.Redis.Keys(t.Context(), "DIM:*").Val(); strings.Join(keys, " ") != "DIM:4" {
		t.Errorf("the rows written are %v", keys)
	}
}

func TestStateOfALaterFormatHoldsTheFlow(t *testing.T) {
	env, p, _ := storeStateOfVersion(t, "2")
	p.StartInOneProcess().WaitForLog("a later release of Shunt wrote it")
	wantValues(t, env)
}
