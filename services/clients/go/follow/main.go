// Command follow is a small example client of Shunt. It follows a route's tap, prints each output, and stores
// its position in the offset-keeper.
//
// A tap shows only the outputs that flow while it is open, and drops outputs if the reader is slow. The stored
// position prevents a record from being printed again after a restart. It cannot bring back outputs that were
// missed.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
)

// sink is the name that the keeper gives a consumer's only sink.
const sink = "default"

type partition struct {
	topic  string
	number int32
}

// offsets keeps one group's positions.
type offsets struct {
	keeper keeperv1.OffsetKeeperClient
	group  string
	opened map[partition]*flowv1.Position
}

// open returns the group's position in a partition. It asks the keeper on the first call, and again after a
// seek.
func (o *offsets) open(ctx context.Context, p partition) (*flowv1.Position, error) {
	if o.opened[p] == nil {
		response, err := o.keeper.Open(ctx, &keeperv1.OpenRequest{
			Group: o.group, Partitions: []*keeperv1.OpenPartition{{Topic: p.topic, Partition: p.number}},
		})
		if err != nil {
			return nil, err
		}
		if halt := response.Partitions[0].Halt; halt != "" {
			return nil, fmt.Errorf("%s/%d is halted until a seek: %s", p.topic, p.number, halt)
		}
		o.opened[p] = response.Partitions[0].Offsets.Sinks[sink]
	}
	return o.opened[p], nil
}

// commit records that all records below next are done. It commits on the timeline that open returned.
func (o *offsets) commit(ctx context.Context, p partition, next int64) error {
	position := &flowv1.Position{Timeline: o.opened[p].Timeline, Offset: next}
	_, err := o.keeper.Commit(ctx, &keeperv1.CommitRequest{
		Group:      o.group,
		Partitions: []*flowv1.PartitionPositions{{Topic: p.topic, Partition: p.number, Sinks: map[string]*flowv1.Position{sink: position}}},
	})
	if status.Code(err) == codes.FailedPrecondition { // A seek has started a new timeline, so the partition must be opened again.
		delete(o.opened, p)
		return nil
	}
	return err
}

// handle prints an output and commits its record, unless the record is below the position that open returned.
func (o *offsets) handle(ctx context.Context, r *routerv1.TapResponse) error {
	p := partition{r.SourceTopic, r.Position.Partition}
	start, err := o.open(ctx, p)
	if err != nil || r.Position.Offset < start.Offset {
		return err
	}
	fmt.Printf("%s/%d/%d %s\n", p.topic, p.number, r.Position.Offset, r.Output.GetValue())
	return o.commit(ctx, p, r.Position.Offset+1)
}

func follow(ctx context.Context, router routerv1.RouterClient, route string, o *offsets) error {
	tap, err := router.Tap(ctx, &routerv1.TapRequest{Route: route})
	for err == nil {
		var r *routerv1.TapResponse
		switch r, err = tap.Recv(); {
		case err != nil:
		case r.Output != nil:
			err = o.handle(ctx, r)
		case r.Lost > 0:
			log.Printf("lost %d outputs", r.Lost)
		default:
			log.Print("the tap is open")
		}
	}
	return err
}

func dial(address string) *grpc.ClientConn {
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	return conn
}

func main() {
	router := flag.String("router", "127.0.0.1:7402", "the router's address")
	keeper := flag.String("keeper", "127.0.0.1:7403", "the offset-keeper's address")
	route := flag.String("route", "facts", "the route to follow")
	group := flag.String("group", "tap-client", "the group to keep offsets for")
	flag.Parse()
	o := &offsets{keeperv1.NewOffsetKeeperClient(dial(*keeper)), *group, map[partition]*flowv1.Position{}}
	log.Fatal(follow(context.Background(), routerv1.NewRouterClient(dial(*router)), *route, o))
}
