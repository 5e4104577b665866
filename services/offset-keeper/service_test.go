package keeper

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
)

// testKeeper is a keeper that has Redis and no Kafka. Its call takes a request in JSON, as grpcurl
// does.
type testKeeper struct {
	keeperv1.OffsetKeeperClient
	t     *testing.T
	redis *miniredis.Miniredis
	call  func(method, request string) (proto.Message, error)
}

func mustSucceed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startKeeper returns a keeper in which partition 0 of topic t is open at offset 5.
func startKeeper(t *testing.T) *testKeeper {
	k := &testKeeper{t: t, redis: miniredis.RunT(t)}
	cfg, err := config.Parse("test.yaml", fmt.Appendf(nil, "pipeline: g\nredis: {url: 'redis://%s'}", k.redis.Addr()))
	mustSucceed(t, err)
	conn, err := StartInProcess(t.Context(), cfg)
	mustSucceed(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	k.OffsetKeeperClient = keeperv1.NewOffsetKeeperClient(conn)
	service := keeperv1.File_shunt_offsetkeeper_v1_offset_keeper_proto.Services().Get(0)
	k.call = func(name, text string) (proto.Message, error) {
		method := service.Methods().ByName(protoreflect.Name(name))
		req, resp := dynamicpb.NewMessage(method.Input()), dynamicpb.NewMessage(method.Output())
		mustSucceed(t, protojson.Unmarshal([]byte(text), req))
		return resp, conn.Invoke(t.Context(), fmt.Sprintf("/%s/%s", service.FullName(), name), req, resp)
	}
	k.mustCall("Open", `{"partitions": [{"topic": "t", "initial_offset": 5}]}`)
	return k
}

func (k *testKeeper) mustCall(method, request string) {
	k.t.Helper()
	_, err := k.call(method, request)
	mustSucceed(k.t, err)
}

func commitAt(timeline, offset int) string {
	return fmt.Sprintf(`{"partitions": [{"topic": "t", "sinks": {"default": {"timeline": %d, "offset": %d}}}]}`, timeline, offset)
}

func TestRefusedRequestChangesNothing(t *testing.T) {
	k := startKeeper(t)
	k.mustCall("Seek", `{"to": "6", "request_id": "once"}`)
	before := k.redis.Dump()
	for _, c := range []struct {
		method, request string
		want            codes.Code
	}{
		{"Seek", `{"to": "0", "dry_run": true}`, codes.OK},
		{"Seek", `{}`, codes.InvalidArgument},
		{"Seek", `{"partitions": [{"topic": "t"}]}`, codes.InvalidArgument},
		{"Seek", `{"partitions": [{"topic": "t", "offset": -1}]}`, codes.InvalidArgument},
		{"Seek", `{"partitions": [{"topic": "t", "offset": "9223372036854775807"}]}`, codes.InvalidArgument},
		{"Seek", `{"partitions": [{"topic": "t", "offset": 1}, {"topic": "t", "offset": 2}]}`, codes.InvalidArgument},
		{"Seek", `{"partitions": [{"topic": "t", "offset": 1}, {"topic": "a b", "offset": 2}]}`, codes.InvalidArgument},
		{"Seek", `{"partitions": [{"topic": "t", "offset": 1, "except": {"default": -4}}]}`, codes.InvalidArgument},
		{"Seek", `{"partitions": [{"topic": "t", "offset": 1}], "to": "0"}`, codes.InvalidArgument},
		{"Seek", `{"to": "-5"}`, codes.InvalidArgument},
		{"Seek", `{"to": "1h"}`, codes.InvalidArgument},
		{"Seek", `{"to": "2026-01-31 08:00"}`, codes.InvalidArgument},
		{"Seek", `{"to": "0", "partition": -1}`, codes.InvalidArgument},
		{"Seek", `{"to": "0", "request_id": "` + strings.Repeat("x", 129) + `"}`, codes.InvalidArgument},
		{"Seek", `{"to": "0", "sinks": [` + strings.Repeat(`"a",`, maxSinks) + `"a"]}`, codes.InvalidArgument},
		{"Seek", `{"to": "1969-12-31T23:59:59.999Z"}`, codes.OutOfRange},
		{"Seek", `{"to": "0", "partition": 1}`, codes.NotFound},
		{"Seek", `{"to": "0", "sinks": ["other"]}`, codes.FailedPrecondition},
		{"Seek", `{"to": "earliest"}`, codes.FailedPrecondition},
		{"Seek", `{"to": "0", "request_id": "once"}`, codes.AlreadyExists},
		{"Commit", commitAt(1, 9), codes.FailedPrecondition},
		{"Commit", commitAt(0, 9), codes.InvalidArgument},
		{"Open", `{"partitions": [{"topic": "t", "etag": "old"}]}`, codes.Aborted},
		{"Open", `{"partitions": [{"topic": "u", "partition": -1}]}`, codes.InvalidArgument},
		{"GetLag", `{}`, codes.FailedPrecondition},
		{"Pause", `{"group": "` + strings.Repeat("g", 256) + `"}`, codes.InvalidArgument},
		{"ListHistory", `{"page_token": "-,-"}`, codes.InvalidArgument},
		{"ListHistory", `{"page_size": -1}`, codes.InvalidArgument},
		{"ListGroups", `{"page_token": "?"}`, codes.InvalidArgument},
	} {
		if _, err := k.call(c.method, c.request); status.Code(err) != c.want || k.redis.Dump() != before {
			t.Fatalf("%s %.100s: got %v, want %v and no change", c.method, c.request, err, c.want)
		}
	}
}

func TestHistoryPagesHoldEachEventOnceNewestFirst(t *testing.T) {
	k := startKeeper(t)
	k.mustCall("Commit", commitAt(1, 7))
	k.mustCall("Pause", `{}`)
	k.mustCall("Pause", `{}`)
	k.mustCall("Commit", commitAt(1, 8))
	k.mustCall("Commit", commitAt(1, 9))
	k.mustCall("Seek", `{"to": "2"}`)
	want := []string{"seek 9 2", "commit 8 9", "commit 7 8", "pause 0 0", "commit 5 7", "start 0 5"}
	for size := range int32(8) {
		var got []string
		for req := (&keeperv1.ListHistoryRequest{PageSize: size}); got == nil || req.PageToken != ""; {
			page, err := k.ListHistory(t.Context(), req)
			mustSucceed(t, err)
			for _, e := range page.Events {
				got = append(got, fmt.Sprint(causeOf(e.Moves[0].Kind), " ", e.Moves[0].GetFrom(), e.Moves[0].To))
			}
			req.PageToken = page.NextPageToken
		}
		if !slices.Equal(got, want) {
			t.Errorf("pages of %d: %q", size, got)
		}
	}
}

func TestGroupsComeInPages(t *testing.T) {
	k := startKeeper(t)
	k.mustCall("Open", `{"group": "h:1", "partitions": [{"topic": "u"}]}`)
	first, err := k.ListGroups(t.Context(), &keeperv1.ListGroupsRequest{PageSize: 1})
	mustSucceed(t, err)
	second, err := k.ListGroups(t.Context(), &keeperv1.ListGroupsRequest{PageSize: 1, PageToken: first.NextPageToken})
	mustSucceed(t, err)
	if len(first.Groups) != 1 || first.Groups[0].Name != "g" || !proto.Equal(second, &keeperv1.ListGroupsResponse{Groups: []*keeperv1.Group{{Name: "h:1", Topics: []string{"u"}}}}) {
		t.Errorf("got %v, then %v", first, second)
	}
}

func TestWatchSeesCommitsAndEditsOfTheHash(t *testing.T) {
	k := startKeeper(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	watch, err := k.Watch(ctx, &keeperv1.WatchRequest{})
	mustSucceed(t, err)
	next := func(offset int64, edited bool) {
		t.Helper()
		resp, err := watch.Recv()
		mustSucceed(t, err)
		if p := resp.Partitions[0]; p.GetOffset() != offset || p.Edited != edited {
			t.Fatalf("got %v, want offset %d", p, offset)
		}
	}
	next(5, false)
	k.mustCall("Commit", commitAt(1, 7))
	next(7, false)
	k.redis.HSet("offsets:t:g", "0", "3")
	next(3, true)
	k.mustCall("Seek", `{"to": "current"}`)
	next(7, false)
	k.mustCall("Commit", commitAt(1, 8)) // The seek to current has not changed the timeline.
}

func TestACommitNeverTrustsWhatTheKeeperLastStored(t *testing.T) {
	for name, changeRedis := range map[string]func(*miniredis.Miniredis){
		"a wipe":  (*miniredis.Miniredis).FlushAll,
		"an edit": func(r *miniredis.Miniredis) { r.HSet("offsets:t:g", "0", "2") },
	} {
		for _, offset := range []int{7, 8} { // A commit of 7 would not change the cached state.
			k := startKeeper(t)
			k.mustCall("Commit", commitAt(1, 7))
			changeRedis(k.redis)
			before := k.redis.Dump()
			if _, err := k.call("Commit", commitAt(1, offset)); status.Code(err) != codes.FailedPrecondition || k.redis.Dump() != before {
				t.Errorf("committing %d after %s: got %v, want a refusal and no change", offset, name, err)
			}
		}
	}
}
