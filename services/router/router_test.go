package router

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/demo/embedded"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed/stored"
	"github.com/shunt-cdc/shunt/services/internal/wire"
	"github.com/shunt-cdc/shunt/services/router/route"
)

var quiet = slog.New(slog.DiscardHandler)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectStatus(t *testing.T, err error, code codes.Code, reason string) {
	t.Helper()
	if status.Code(err) != code || rpc.Reason(err) != reason {
		t.Errorf("got %v (%s), want %v (%s)", err, rpc.Reason(err), code, reason)
	}
}

// publisher acks each batch, keeps a line for each write, and refuses an Open.
type publisher struct {
	publisherv1.UnimplementedPublisherServer
	writes chan string
}

func (p *publisher) Publish(stream publisherv1.Publisher_PublishServer) error {
	var destinations wire.DestinationDecoder
	for {
		request, err := stream.Recv()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case request.GetOpen() != nil:
			return rpc.Errorf(codes.Aborted, "FENCED", "fenced")
		}
		if err := destinations.Decode(request.GetWrites()); err != nil {
			return err
		}
		for _, w := range route.Unpack(request.GetWrites(), request.Data) {
			p.writes <- fmt.Sprint(w.Offset, " ", w.Output().Topic, w.Destination.GetDeadLetter().GetReason())
		}
		ack := &flowv1.Reply{Kind: &flowv1.Reply_Ack{Ack: &flowv1.Ack{Sequence: request.GetWrites().Sequence}}}
		if err := stream.Send(&publisherv1.PublishResponse{Reply: ack}); err != nil {
			return err
		}
	}
}

type fixture struct {
	*testing.T
	routerv1.RouterClient
	cfg       *config.Config
	store     *miniredis.Miniredis
	published chan string
	stop      func()
	sent      int64
}

// serve runs a service until the test ends or stop is called, and returns a connection that is ready.
func serve(t *testing.T, cfg *config.Config, service string, run func(context.Context) error) (conn *grpc.ClientConn, stop func()) {
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- run(ctx) }()
	conn, err := rpc.Dial(cfg, service)
	check(t, err)
	t.Cleanup(func() { check(t, errors.Join(conn.Close(), <-ended)) })
	testbed.Eventually(t, service, func() error {
		if conn.Connect(); conn.GetState().String() != "READY" {
			return errors.New("not ready")
		}
		return nil
	})
	return conn, stop
}

func start(t *testing.T, withPublisher bool, routes string) *fixture {
	servers, err := embedded.Start()
	check(t, err)
	t.Cleanup(servers.Close)
	f := &fixture{T: t, store: servers.Redis, published: make(chan string, 100_000)}
	f.cfg, err = config.Parse("", fmt.Appendf(nil, `{pipeline: p, kafka: {brokers: [%q]}, redis: {url: "redis://%s"}, sources: [{topic: in, format: maxwell}],
		services: {router: {listen: %q}, publisher: {listen: %q}}, routes: [%s]}`, servers.Brokers()[0], f.store.Addr(), testbed.FreeAddr(t), testbed.FreeAddr(t), routes))
	check(t, err)
	if withPublisher {
		serve(t, f.cfg, config.Publisher, func(ctx context.Context) error {
			return rpc.Serve(ctx, f.cfg, config.Publisher, quiet, func(g *grpc.Server) { publisherv1.RegisterPublisherServer(g, &publisher{writes: f.published}) })
		})
	}
	conn, stop := serve(t, f.cfg, config.Router, func(ctx context.Context) error { return Run(ctx, f.cfg, quiet) })
	f.RouterClient, f.stop = routerv1.NewRouterClient(conn), stop
	return f
}

func (f *fixture) open() routerv1.Router_SplitClient {
	stream, err := f.Split(f.Context())
	check(f, err)
	return stream
}

// batch makes a request with n inserts into table t.
func (f *fixture) batch(database string, n int) *routerv1.SplitRequest {
	values := make([]string, n)
	for i := range values {
		values[i] = fmt.Sprintf(`{"database":%q,"table":"t","type":"insert","data":{"id":%d}}`, database, f.sent+int64(i))
	}
	data := stored.Of(f.sent, values...).Bytes()
	stretch := &flowv1.PartitionData{Topic: "in", From: f.sent, Until: f.sent + int64(n), Size: uint32(len(data))}
	f.sent = stretch.Until
	return &routerv1.SplitRequest{Kind: &routerv1.SplitRequest_Fetched{Fetched: &flowv1.Fetched{Sequence: uint64(f.sent), Partitions: []*flowv1.PartitionData{stretch}}}, Data: data}
}

// exchange sends a request on a new stream, and returns the error of the first reply.
func (f *fixture) exchange(request *routerv1.SplitRequest) error {
	ctx, cancel := context.WithCancel(f.Context())
	defer cancel()
	stream, err := f.Split(ctx)
	check(f, err)
	_ = stream.Send(request) // Recv has the error.
	_, err = stream.Recv()
	return err
}

func TestBatchesKeepTheirOrderThroughADrain(t *testing.T) {
	f := start(t, true, `{name: a, kafka: {topic: out}, redis: {key: "{table}:{pk}"}}`)
	stream := f.open()
	// The long first batch is overtaken, and its table still gets the keys.
	check(t, stream.Send(f.batch("first", 20_000)))
	check(t, stream.Send(f.batch("second", 1)))
	_, err := stream.Recv()
	check(t, err)
	f.stop()
	for drained := false; !drained; {
		response, err := stream.Recv()
		check(t, err)
		drained = response.Reply.GetDrain() != nil
	}
	for i := range 40 {
		check(t, stream.Send(f.batch("first", 1+i%2*500)))
	}
	check(t, stream.CloseSend())
	for err == nil {
		_, err = stream.Recv()
	}
	if !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	for offset := range f.sent {
		want := []string{fmt.Sprint(offset, " out"), fmt.Sprint(offset, " ")}
		if offset == 20_000 {
			want = []string{"20000 KEY_CONFLICT"}
		}
		for _, line := range want {
			if len(f.published) == 0 || <-f.published != line {
				t.Fatalf("the next write is not %q", line)
			}
		}
	}
}

func TestARequestOfSeveralBatchesIsAckedWithItsLast(t *testing.T) {
	f := start(t, true, `{name: a, kafka: {topic: out}}`)
	stream := f.open()
	check(t, errors.Join(stream.Send(f.batch("d", 30_000)), stream.CloseSend()))
	response, err := stream.Recv()
	check(t, err)
	if _, err := stream.Recv(); response.Reply.GetAck().GetSequence() != 30_000 || len(f.published) != 30_000 || !errors.Is(err, io.EOF) {
		t.Errorf("%v after %d writes, and then %v", response, len(f.published), err)
	}
}

func TestWhatLiesBeforeADamagedBatchIsPublishedAndNotAcked(t *testing.T) {
	f := start(t, true, `{name: a, kafka: {topic: out}}`)
	request, damaged := f.batch("d", 3), f.batch("d", 2)
	damaged.Data[len(damaged.Data)-1]++
	request.Data = append(request.Data, damaged.Data...)
	stretch := request.GetFetched().Partitions[0]
	stretch.Until, stretch.Size = 5, uint32(len(request.Data))
	err := f.exchange(request)
	expectStatus(t, err, codes.DataLoss, "UNREADABLE_SOURCE")
	if len(f.published) != 3 || !strings.Contains(rpc.Message(err), "in/0 cannot be read from offset 3") {
		t.Errorf("%d writes, and %v", len(f.published), err)
	}
}

func TestStreamEndsWithTheCause(t *testing.T) {
	const routes = `{name: a, tables_from: S, kafka: {topic: out}}`
	f := start(t, false, routes)
	expectStatus(t, f.exchange(f.batch("d", 1)), codes.Unavailable, "PUBLISHER_UNAVAILABLE")

	f = start(t, true, routes)
	expectStatus(t, f.exchange(&routerv1.SplitRequest{Kind: &routerv1.SplitRequest_Open{Open: &flowv1.Open{}}}), codes.Aborted, "FENCED")
	expectStatus(t, f.exchange(&routerv1.SplitRequest{}), codes.InvalidArgument, "INVALID_REQUEST")
	lying, foreign := f.batch("d", 1), f.batch("d", 1)
	lying.GetFetched().Partitions[0].Size++
	foreign.GetFetched().Partitions[0].Topic = "other"
	expectStatus(t, f.exchange(lying), codes.InvalidArgument, "INVALID_REQUEST")
	expectStatus(t, f.exchange(foreign), codes.FailedPrecondition, "UNKNOWN_SOURCE")
	expectStatus(t, f.exchange(f.batch("d", 1)), codes.FailedPrecondition, "TABLE_SET_MISSING")
	check(t, f.store.Set("S", "text"))
	expectStatus(t, f.exchange(f.batch("d", 1)), codes.FailedPrecondition, "TABLE_SET_WRONG_TYPE")
	f.store.Close()
	expectStatus(t, f.exchange(f.batch("d", 1)), codes.Unavailable, "DEPENDENCY_FAILED")
	if len(f.published) > 0 {
		t.Errorf("published %s", <-f.published)
	}
}

func TestRemovingTheLastTableKeepsTheFlow(t *testing.T) {
	f := start(t, true, `{name: a, tables_from: S, kafka: {topic: out}}, {name: b, tables_from: T, tables: [x], kafka: {topic: out}}`)
	remove := &routerv1.RemoveTablesRequest{Set: "S", Tables: []string{"t", "u"}}
	_, err := f.RemoveTables(t.Context(), remove)
	expectStatus(t, err, codes.FailedPrecondition, "TABLE_SET_MISSING")
	_, err = f.AddTables(t.Context(), &routerv1.AddTablesRequest{Set: "offsets:in:p", Tables: []string{"t"}})
	expectStatus(t, err, codes.NotFound, "UNKNOWN_TABLE_SET")
	_, err = f.AddTables(t.Context(), &routerv1.AddTablesRequest{Set: "S", Tables: []string{"t"}})
	check(t, err)
	check(t, f.exchange(f.batch("d", 1)))
	removed, err := f.RemoveTables(t.Context(), remove)
	check(t, err)
	check(t, f.exchange(f.batch("d", 1)))
	if len(f.published) != 1 || removed.Removed != 1 || len(removed.Set.Tables) != 0 || removed.Set.Missing {
		t.Errorf("%d writes, and %v", len(f.published), removed)
	}
	first, err := f.ListTables(t.Context(), &routerv1.ListTablesRequest{PageSize: 1})
	check(t, err)
	second, err := f.ListTables(t.Context(), &routerv1.ListTablesRequest{PageToken: first.NextPageToken})
	check(t, err)
	if len(first.Sets) != 1 || len(second.Sets) != 1 || !second.Sets[0].Missing || second.Sets[0].Routes[0] != "b" {
		t.Errorf("pages are %v and %v", first, second)
	}
}

func TestSlowTapLosesOutputsAndIsToldHowMany(t *testing.T) {
	f := start(t, true, `{name: a, kafka: {topic: out}}, {name: b, kafka: {topic: other}}`)
	tap, err := f.Tap(t.Context(), &routerv1.TapRequest{Route: "a"})
	check(t, err)
	_, err = tap.Recv()
	check(t, err)
	for range 4 {
		check(t, f.exchange(f.batch("d", 5000))) // Nobody reads the tap meanwhile.
	}
	var seen, lost int64
	for seen+lost < f.sent {
		response, err := tap.Recv()
		check(t, err)
		if lost += int64(response.Lost); response.Output != nil {
			if want := fmt.Sprintf(`{"id":%d}`, seen+lost); response.Output.GetValue() != want || response.Output.Topic != "out" {
				t.Fatalf("got %v, want %s", response, want)
			}
			seen++
		}
	}
	if seen == 0 || lost == 0 || seen+lost != f.sent {
		t.Errorf("saw %d and lost %d of %d", seen, lost, f.sent)
	}
}

func TestReloadTakesOnlySettledAndSoundFiles(t *testing.T) {
	dir := t.TempDir()
	file, version := filepath.Join(dir, "shunt.yaml"), 0
	// As in a ConfigMap: the file is a link through another, which is swapped.
	swap := func(text string) {
		version++
		folder := filepath.Join(dir, fmt.Sprint(version))
		check(t, errors.Join(os.Mkdir(folder, 0o700), os.WriteFile(filepath.Join(folder, "shunt.yaml"), []byte(text), 0o600),
			os.Symlink(folder, filepath.Join(dir, "next")), os.Rename(filepath.Join(dir, "next"), filepath.Join(dir, "..data"))))
	}
	const head, a, b = "pipeline: p\nsources: [{topic: in, format: json}]\nroutes:\n", "- {name: a, kafka: {topic: x}}\n", "- {name: b, kafka: {topic: y}}\n"
	swap(head + a + b)
	check(t, os.Symlink("..data/shunt.yaml", file))
	cfg, err := config.Load(file)
	check(t, err)
	plan, err := route.Compile(cfg)
	check(t, err)
	live := newLiveRoutes(cfg, plan, quiet)
	step := func(text string, polls int, wantGeneration uint64, wantRoutes, wantError string, wantRestart ...string) {
		t.Helper()
		swap(text)
		for range polls {
			live.poll()
		}
		r, routes := live.current.Load().reload, strings.Join(live.plan().Names(), "")
		if r.Generation != wantGeneration || routes != wantRoutes || !strings.Contains(r.Error, wantError) || (r.Error == "") != (wantError == "") || !slices.Equal(r.NeedsRestart, wantRestart) {
			t.Errorf("routes %s, and %v", routes, r)
		}
	}
	const settled = settlePolls + 1
	step("\uFEFF# 注释\r\n\r\n"+strings.ReplaceAll(head+a+b, "\n", "\r\n"), settled, 1, "ab", "")
	step(head+b, settled-1, 1, "ab", "") // Half written.
	step(head+b+a, settled, 2, "ba", "")
	step(head+"- {name: a, when: 'row.', kafka: {topic: x}}", settled, 2, "ba", "shunt.yaml:4: routes[0].when")
	step("", settled, 2, "ba", "the file is empty")
	step(head+a+"kafka: {group: g}", settled, 3, "a", "", "kafka")
	step(head+a, settled, 3, "a", "")
	step(strings.Replace(head, "topic: in", "topic: new", 1)+"- {name: c, from: [new], kafka: {topic: x}}", settled, 3, "a", "a restart", "sources")
}
