package overview

import (
	"errors"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
)

func TestRatesSurviveRoutersThatRestartOrRespondTwice(t *testing.T) {
	type routers = []replicaResponse[*routerv1.GetStatsResponse]
	router := func(started, at int64, count uint64) replicaResponse[*routerv1.GetStatsResponse] {
		return replicaResponse[*routerv1.GetStatsResponse]{received: time.Unix(at, 0), value: &routerv1.GetStatsResponse{
			Started: &timestamppb.Timestamp{Seconds: started}, Sources: []*routerv1.SourceCount{{Topic: "t", Count: count}},
		}}
	}
	previous := routers{router(1, 10, 100), router(2, 10, 9000), router(3, 10, 50)}
	current := routers{{err: errors.New("gone")}, router(1, 12, 120), router(1, 12, 120), router(11, 12, 500), router(3, 12, 60)}
	if got, want := mergeTraffic(previous, current).Sources, []Counter{{Labels{Topic: "t"}, 680, 15}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
