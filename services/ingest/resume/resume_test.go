package resume

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

var sinks = []string{"kafka", "opensearch", "redis"}

func randomOffsets(r *rand.Rand) *keeperv1.PartitionOffsets {
	offsets := &keeperv1.PartitionOffsets{Topic: "t", Sinks: map[string]*flowv1.Position{}}
	for _, name := range sinks {
		offsets.Sinks[name] = &flowv1.Position{Timeline: 1 + r.Int64N(2), Offset: r.Int64N(12)}
	}
	return offsets
}

func TestRunningTheFixesMovesOnlyStuckSinksAndEndsTheHalt(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	for range 5000 {
		offsets, earliest := randomOffsets(r), r.Int64N(6)
		end := earliest + r.Int64N(8)
		stuck := func(name string) bool {
			return offsets.Sinks[name].Offset < earliest || offsets.Sinks[name].Offset > end
		}
		for fixes := 0; ; fixes++ {
			halt := HaltOf(&keeperv1.OpenedPartition{Offsets: offsets}, PartitionLog{Earliest: earliest, End: end}, "hash")
			if halt == nil {
				break
			}
			_, named, some := strings.Cut(halt.Mend, "--sinks ")
			for _, name := range sinks {
				if some && !strings.Contains(named, name) {
					continue
				}
				if !stuck(name) || fixes == 2 {
					t.Fatalf("%v in [%d, %d): fix %d, %q, moves %s", offsets, earliest, end, fixes+1, halt.Mend, name)
				}
				if offsets.Sinks[name].Offset = earliest; strings.Contains(halt.Mend, fmt.Sprint("--to ", end)) {
					offsets.Sinks[name].Offset = end
				}
			}
		}
		for _, name := range sinks {
			if stuck(name) || Lowest(offsets).Offset > offsets.Sinks[name].Offset {
				t.Fatalf("%v in [%d, %d): reading from %d would skip records for %s", offsets, earliest, end, Lowest(offsets).Offset, name)
			}
		}
	}
}

func TestOnlyASeekAnEditOrALossOutdatesAStream(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 0))
	for range 1000 {
		atOpen, now := randomOffsets(r), randomOffsets(r)
		now.Edited = r.IntN(4) == 0
		want := now.Edited
		for _, name := range sinks {
			want = want || atOpen.Sinks[name].Timeline != now.Sinks[name].Timeline
		}
		if Outdated(atOpen, now, false) != want || !Outdated(atOpen, nil, false) {
			t.Fatalf("opened at %v and now at %v: want %v, and true after a loss", atOpen, now, want)
		}
	}
}

func TestStartAppliesOnlyToASourceThatNobodyHasRead(t *testing.T) {
	for facts, want := range map[SourceFacts]Origin{
		{}:                               FromStart,
		{HasMarks: true, HasStart: true}: FromBeginning,
		{HasMarks: true, HasForeignOffsets: true}: FromBeginning,
		{HasForeignOffsets: true}:                 Unknown,
		{HasForeignOffsets: true, HasStart: true}: FromStart,
	} {
		if got := OriginOf(facts); got != want {
			t.Errorf("%+v: got %v, want %v", facts, got, want)
		}
	}
}

func TestTheFixForATruncationNamesItsOffsetAndTheSinksPastIt(t *testing.T) {
	offsets := &keeperv1.PartitionOffsets{Topic: "t", Sinks: map[string]*flowv1.Position{
		"kafka": {Offset: 40, Epoch: 1}, "redis": {Offset: 50, Epoch: 2},
	}}
	for want, ends := range map[string]map[mark.Epoch]int64{
		"":                      {1: 40, 2: 50},
		"--to 45 --sinks redis": {1: 42, 2: 45},
		"--to 30":               {1: 30, 2: 30},
		"--to 5 --sinks redis":  {1: 60, 2: NoEnd},
	} {
		halt := HaltOf(&keeperv1.OpenedPartition{Offsets: offsets}, PartitionLog{Earliest: 5, End: 90, EpochEnds: ends}, "hash")
		if got := strings.TrimPrefix(halt.GetMend(), "shunt offsets seek --topic t --partition 0 "); got != want {
			t.Errorf("with epochs that end at %v, the fix is %q, want %q", ends, got, want)
		}
	}
}
