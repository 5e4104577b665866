package overview

import (
	"context"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

// Tap is one route's outputs, from all the routers that there were when it opened.
type Tap struct {
	Routers   int
	Responses chan *routerv1.TapResponse
	// Ended gets one error for each of the Routers. The others go on.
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
