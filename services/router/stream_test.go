package router

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

func TestBatchesKeepTheirOrderThroughADrain(t *testing.T) {
	f := startRouter(t, true, `{name: a, kafka: {topic: out}, redis: {key: "{table}:{pk}"}}`)
	stream := f.openStream()
	// The short second fetch is routed sooner than the long first fetch. The first fetch's table must still get the keys.
	check(t, stream.Send(f.newFetch("first", 20_000)))
	check(t, stream.Send(f.newFetch("second", 1)))
	_, err := stream.Recv()
	check(t, err)
	f.stop()
	for drained := false; !drained; {
		response, err := stream.Recv()
		check(t, err)
		drained = response.Reply.GetDrain() != nil
	}
	for i := range 40 {
		check(t, stream.Send(f.newFetch("first", 1+i%2*500)))
	}
	check(t, stream.CloseSend())
	for err == nil {
		_, err = stream.Recv()
	}
	if !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	for offset := range f.nextOffset {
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

func TestAFetchOfSeveralBatchesIsAckedWithItsLast(t *testing.T) {
	f := startRouter(t, true, `{name: a, kafka: {topic: out}}`)
	stream := f.openStream()
	check(t, errors.Join(stream.Send(f.newFetch("d", 30_000)), stream.CloseSend()))
	response, err := stream.Recv()
	check(t, err)
	if _, err := stream.Recv(); response.Reply.GetAck().GetSequence() != 30_000 || len(f.published) != 30_000 || !errors.Is(err, io.EOF) {
		t.Errorf("%v after %d writes, and then %v", response, len(f.published), err)
	}
}

func TestWhatLiesBeforeADamagedRecordBatchIsPublishedAndNotAcked(t *testing.T) {
	f := startRouter(t, true, `{name: a, kafka: {topic: out}}`)
	request, damaged := f.newFetch("d", 3), f.newFetch("d", 2)
	damaged.Data[len(damaged.Data)-1]++
	request.Data = append(request.Data, damaged.Data...)
	partition := request.GetFetched().Partitions[0]
	partition.Until, partition.Size = 5, uint32(len(request.Data))
	err := f.sendOnNewStream(request)
	expectStatus(t, err, codes.DataLoss, "UNREADABLE_SOURCE")
	if len(f.published) != 3 || !strings.Contains(rpc.Message(err), "in/0 cannot be read from offset 3") {
		t.Errorf("%d writes, and %v", len(f.published), err)
	}
}

func TestStreamEndsWithTheCause(t *testing.T) {
	const routes = `{name: a, tables_from: S, kafka: {topic: out}}`
	f := startRouter(t, false, routes)
	expectStatus(t, f.sendOnNewStream(f.newFetch("d", 1)), codes.Unavailable, "PUBLISHER_UNAVAILABLE")

	f = startRouter(t, true, routes)
	expectStatus(t, f.sendOnNewStream(&routerv1.SplitRequest{Kind: &routerv1.SplitRequest_Open{Open: &flowv1.Open{}}}), codes.Aborted, "FENCED")
	expectStatus(t, f.sendOnNewStream(&routerv1.SplitRequest{}), codes.InvalidArgument, "INVALID_REQUEST")
	wrongSize, unknownTopic := f.newFetch("d", 1), f.newFetch("d", 1)
	wrongSize.GetFetched().Partitions[0].Size++
	unknownTopic.GetFetched().Partitions[0].Topic = "other"
	expectStatus(t, f.sendOnNewStream(wrongSize), codes.InvalidArgument, "INVALID_REQUEST")
	expectStatus(t, f.sendOnNewStream(unknownTopic), codes.FailedPrecondition, "UNKNOWN_SOURCE")
	expectStatus(t, f.sendOnNewStream(f.newFetch("d", 1)), codes.FailedPrecondition, "TABLE_SET_MISSING")
	check(t, f.redis.Set("S", "text"))
	expectStatus(t, f.sendOnNewStream(f.newFetch("d", 1)), codes.FailedPrecondition, "TABLE_SET_WRONG_TYPE")
	f.redis.Close()
	expectStatus(t, f.sendOnNewStream(f.newFetch("d", 1)), codes.Unavailable, "DEPENDENCY_FAILED")
	if len(f.published) > 0 {
		t.Errorf("published %s", <-f.published)
	}
}
