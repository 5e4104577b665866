package edgecases

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// Under the newer group protocol a member's epoch changes with no callback.
func TestIngestJoinsWithTheClassicProtocolAsAStaticMember(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	env.CreateTopic("ODS", 1)
	p := env.Pipeline(splitPipeline)
	p.StartInOneProcess().WaitForLog("stream open")
	group := must(env.Admin.DescribeGroups(t.Context(), p.Name))[p.Name]
	if group.Protocol != "sticky" || len(group.Members) != 1 || group.Members[0].InstanceID == nil {
		t.Errorf("the group is %+v", group)
	}
}

func TestAbortedRecordsAreSkippedAndMarkersPassed(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	source, ctx := env.CreateTopic("ODS", 1), t.Context()
	p := env.Pipeline(splitPipeline)
	p.StartInOneProcess()
	writer := env.Client(kgo.TransactionalID(env.Name + "writer"))
	for id, end := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit, kgo.TryAbort, kgo.TryCommit, kgo.TryAbort} {
		if err := writer.BeginTransaction(); err != nil {
			t.Fatal(err)
		}
		must(writer.ProduceSync(ctx, &kgo.Record{Topic: source, Value: []byte(maxwellInsert("fact", row(id)))}).First())
		if err := writer.EndTransaction(ctx, end); err != nil {
			t.Fatal(err)
		}
	}
	testbed.Eventually(t, "the offset to pass the last marker", func() error {
		if got := env.Redis.HGet(ctx, p.OffsetsKey(source), "0").Val(); got != "10" {
			return fmt.Errorf("it is %q", got)
		}
		return nil
	})
	wantValues(t, env, row(1), row(3))
	if letters := p.DeadLetters(); len(letters) > 0 {
		t.Errorf("%d dead letters", len(letters))
	}
}

// The Kafka client's default is to skip to the oldest retained offset, with no error.
func TestATrimmedPartitionHaltsAndTheOthersGoOn(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	source := env.CreateTopic("ODS", 2)
	p := env.Pipeline(splitPipeline)
	env.Redis.HSet(t.Context(), p.OffsetsKey(source), "0", "1", "1", "0")
	env.ProduceValues(source, maxwellInsert("fact", row(0)), maxwellInsert("fact", row(1)), maxwellInsert("fact", row(2)))
	env.Produce(&kgo.Record{Topic: source, Partition: 1, Value: []byte(maxwellInsert("fact", row(9)))})
	must(env.Admin.DeleteRecords(t.Context(), kadm.Offsets{source: {0: {Topic: source, At: 2}}}))

	run := p.StartInOneProcess()
	run.WaitForLog("offset 1 is no longer retained (oldest is 2)")
	run.WaitForLog("shunt offsets seek --topic " + source + " --partition 0 --to earliest")
	testbed.Eventually(t, "the other partition", func() error {
		if got := env.Redis.HGetAll(t.Context(), p.OffsetsKey(source)).Val(); got["0"] != "1" || got["1"] != "1" {
			return fmt.Errorf("the hash is %v", got)
		}
		return nil
	})
	wantValues(t, env, row(9))
}

func TestEachOutputAroundATopicsLimitArrivesOrIsADeadLetter(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	source := env.CreateTopic("ODS", 1)
	env.CreateTopic("OUT", 1, "max.message.bytes=2000")
	p := env.Pipeline("kafka: {compression: none}" + splitPipeline)
	var messages []string
	for size := 1800; size < 2010; size++ {
		messages = append(messages, maxwellInsert("fact", `{"id":1,"pad":"`+strings.Repeat("x", size)+`"}`))
	}
	env.ProduceValues(source, messages...)
	p.StartInOneProcess()
	p.WaitCaughtUp(source)

	arrived := len(env.Read(env.Name + "OUT"))
	var originals []string
	for _, letter := range p.DeadLetters() {
		if originals = append(originals, string(letter.Value)); testbed.Header(letter, "shunt.reason") != "OUTPUT_TOO_LARGE" {
			t.Fatalf("a letter has headers %s", letter.Headers)
		}
	}
	if arrived == 0 || len(originals) == 0 || !slices.Equal(originals, messages[arrived:]) {
		t.Errorf("of %d, %d arrived and %d are dead letters", len(messages), arrived, len(originals))
	}
}

func TestACompactedTopicDeadLettersAnOutputWithoutKey(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	source := env.CreateTopic("ODS", 1)
	env.CreateTopic("OUT", 1, "cleanup.policy=compact")
	p := env.Pipeline(splitPipeline)
	env.ProduceValues(source, maxwellInsert("fact", `{"n":1}`), maxwellInsert("fact", row(2)))
	p.StartInOneProcess()
	p.WaitCaughtUp(source)
	wantValues(t, env, row(2))
	if letters := p.DeadLetters(); len(letters) != 1 || testbed.Header(letters[0], "shunt.reason") != "NO_KEY" {
		t.Errorf("the dead letters are %v", letters)
	}
}

func TestARedisThatCannotKeepThePromisesIsRefused(t *testing.T) {
	testbed.NeedReal(t)
	for cause, args := range map[string][]string{
		"maxmemory-policy allkeys-lru": {"--maxmemory-policy", "allkeys-lru"},
		"it is a Redis Cluster":        {"--cluster-enabled", "yes", "--cluster-port", strings.Split(testbed.FreeAddr(t), ":")[1]},
	} {
		p := testbed.Connect(t, testbed.SharedKafka(t), testbed.StartRedis(t, args...).URL()).Pipeline(splitPipeline)
		for _, command := range []string{testbed.Keeper, testbed.Publisher, "run"} {
			if result := p.RunShunt(command); result.Code != 1 || !strings.Contains(result.Stderr, cause) {
				t.Errorf("shunt %s: exit %d\n%s", command, result.Code, result.Stderr)
			}
		}
	}
}
