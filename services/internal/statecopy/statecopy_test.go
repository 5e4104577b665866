package statecopy

import (
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

func mustSucceed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newCopier(t *testing.T, env *testbed.Env) *Copier {
	cfg, err := config.Parse("f.yaml", fmt.Appendf(nil, "pipeline: %sp\nkafka: {brokers: [%q]}\nredis: {url: %q}", env.Name, env.Brokers[0], env.RedisURL))
	mustSucceed(t, err)
	scope := func() ([]Key, []string) { return []Key{{"set", Set}}, []string{"OUT"} }
	return New(cfg, env.Client(), env.Redis, scope, slog.New(slog.DiscardHandler))
}

// syncAll runs Sync on all replicas at the same time, so that they race.
func syncAll(t *testing.T, replicas ...*Copier) {
	t.Helper()
	var tasks errgroup.Group
	for _, c := range replicas {
		tasks.Go(func() error {
			_, err := c.Sync(t.Context())
			return err
		})
	}
	mustSucceed(t, tasks.Wait())
}

func TestEveryCopiedEditSurvivesWipesSnapshotsAndALostTopic(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			env, rng, ctx := testbed.New(t), rand.New(rand.NewPCG(seed, 0)), t.Context()
			replicas, want := []*Copier{newCopier(t, env), newCopier(t, env)}, map[string]bool{"always": true}
			mustSucceed(t, env.Redis.SAdd(ctx, "set", "always").Err())
			syncAll(t, replicas...)
			var oldSet []string
			var oldBases map[string]string
			var steps []string
			for range 25 {
				member := fmt.Sprint("t", rng.IntN(4))
				steps = append(steps, []string{"add", "add", "remove", "wipe", "wipe and add", "snapshot", "roll back", "restart", "delete topic"}[rng.IntN(9)])
				switch step := steps[len(steps)-1]; step {
				case "add", "wipe and add":
					if step != "add" {
						mustSucceed(t, env.Redis.FlushAll(ctx).Err())
					}
					want[member] = true
					mustSucceed(t, env.Redis.SAdd(ctx, "set", member).Err())
				case "remove":
					delete(want, member)
					mustSucceed(t, env.Redis.SRem(ctx, "set", member).Err())
				case "wipe":
					mustSucceed(t, env.Redis.FlushAll(ctx).Err())
				case "snapshot":
					oldSet, oldBases = env.Redis.SMembers(ctx, "set").Val(), env.Redis.HGetAll(ctx, rediskey.Copied(replicas[0].cfg.Kafka.Group)).Val()
				case "roll back":
					if oldSet != nil {
						mustSucceed(t, env.Redis.Del(ctx, "set", rediskey.Copied(replicas[0].cfg.Kafka.Group)).Err())
						mustSucceed(t, env.Redis.SAdd(ctx, "set", oldSet).Err())
						mustSucceed(t, env.Redis.HSet(ctx, rediskey.Copied(replicas[0].cfg.Kafka.Group), oldBases).Err())
					}
				case "restart":
					replicas[0] = newCopier(t, env)
				case "delete topic":
					_, err := env.Admin.DeleteTopic(ctx, replicas[0].topic.name())
					mustSucceed(t, err)
					oldSet = nil
				}
				syncAll(t, replicas...)
				got := slices.Sorted(slices.Values(env.Redis.SMembers(ctx, "set").Val()))
				if !slices.Equal(got, slices.Sorted(maps.Keys(want))) {
					t.Fatalf("after %q the set has %v, want %v", steps, got, want)
				}
			}
		})
	}
}

func TestASetLargerThanOneRecordIsRestored(t *testing.T) {
	t.Parallel()
	env, members := testbed.New(t), make([]string, 3000)
	for i := range members {
		members[i] = fmt.Sprint(i, strings.Repeat("x", 500))
	}
	mustSucceed(t, env.Redis.SAdd(t.Context(), "set", members).Err())
	syncAll(t, newCopier(t, env))
	mustSucceed(t, env.Redis.FlushAll(t.Context()).Err())
	syncAll(t, newCopier(t, env))
	if n := env.Redis.SCard(t.Context(), "set").Val(); n != 3000 {
		t.Errorf("%d members are back", n)
	}
}

func TestAnErrorOfRedisNamesRedis(t *testing.T) {
	env := testbed.New(t)
	c := newCopier(t, env)
	c.redis = redis.NewClient(&redis.Options{Addr: testbed.FreeAddr(t), MaxRetries: -1, DialerRetries: 1})
	if _, err := c.Sync(t.Context()); err == nil || !strings.Contains(err.Error(), "Redis") {
		t.Errorf("got %v", err)
	}
}

func TestMergeKeepsWhatAPersonMeant(t *testing.T) {
	member := func(offset int64, deployment string) map[string]copiedValue {
		return map[string]copiedValue{"a": {new(""), offset, deployment}}
	}
	for name, c := range map[string]struct {
		stored Content
		base   mergeBase
		copied map[string]copiedValue
		want   string
	}{
		"a removed set stays removed":                     {nil, mergeBase{Content{"a": ""}, 1}, member(0, "me"), ""},
		"a removal that Kafka lost is not undone":         {Content{"b": ""}, mergeBase{Content{"b": ""}, 2}, member(0, "me"), "b"},
		"a takeover adds nothing to a set that exists":    {Content{"b": ""}, mergeBase{}, member(0, "other"), "b"},
		"a takeover with an empty Redis inherits the set": {nil, mergeBase{}, member(0, "other"), "a"},
	} {
		p := merge(Key{"set", Set}, c.stored, c.base, c.copied, "me", 1)
		if got := strings.Join(slices.Sorted(maps.Keys(p.content)), " "); got != c.want {
			t.Errorf("%s: the set has %q, want %q", name, got, c.want)
		}
	}
}

func TestWhichCallerIsTheSameDeployment(t *testing.T) {
	owner := deployment{"id", []string{"redis:6379/0"}, []string{"DWD", "ADS"}}
	for name, c := range map[string]struct {
		id, redis, output string
		want              bool
	}{
		"wiped":                                  {"", "redis:6379/0", "DWD", true},
		"Redis moved with its data":              {"id", "new:6379/0", "DWD", true},
		"all routes changed":                     {"id", "redis:6379/0", "NEW", true},
		"another database":                       {"", "redis:6379/1", "DWD", false},
		"the same address in another network":    {"", "redis:6379/0", "STAGING", false},
		"staging on a copy of production's data": {"id", "staging:6379/0", "STAGING", false},
		"replaced by a takeover":                 {"former", "redis:6379/0", "DWD", false},
	} {
		if _, same := owner.match(deployment{c.id, []string{c.redis}, []string{c.output}}); same != c.want {
			t.Errorf("%s: got %t", name, same)
		}
	}
}
