package overview

import (
	"context"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

// Tap receives one route's outputs from all routers that existed when the tap was opened.
type Tap struct {
	// Routers is the number of routers.
	Routers   int
	Responses chan *routerv1.TapResponse
	// Ended receives one error for each router, when that router's stream ends. The other streams continue.
	Ended chan error
}

// OpenTap follows a route until ctx ends.
func OpenTap(ctx context.Context, cfg *config.Config, route string) (*Tap, error) {
	replicas, err := rpc.Replicas(ctx, cfg, config.Router)
	if err != nil {
		return nil, err
	}
	t := &Tap{len(replicas), make(chan *routerv1.TapResponse), make(chan error, len(replicas))}
	for _, replica := range replicas {
		go func() { t.Ended <- t.follow(ctx, cfg, replica, route) }()
	}
	return t, nil
}

// follow passes the responses of one router to t.Responses, until the stream fails or ctx ends.
func (t *Tap) follow(ctx context.Context, cfg *config.Config, replica rpc.Replica, route string) error {
	conn, err := replica.Dial(cfg)
	if err != nil {
		return err
	}
	defer conn.Close()
	stream, err := routerv1.NewRouterClient(conn).Tap(ctx, &routerv1.TapRequest{Route: route})
	if err != nil {
		return err
	}
	for {
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		select {
		case t.Responses <- response:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
