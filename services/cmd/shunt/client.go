package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

const callTimeout = 30 * time.Second

// call connects to any one replica of a service, and runs calls with a deadline of callTimeout. It rewrites a
// gRPC error with readableError.
func (g *globalFlags) call(ctx context.Context, service string, calls func(context.Context, *grpc.ClientConn) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return g.callWithoutDeadline(ctx, service, calls)
}

// callWithoutDeadline is call without a deadline.
func (g *globalFlags) callWithoutDeadline(ctx context.Context, service string, calls func(context.Context, *grpc.ClientConn) error) error {
	cfg, err := g.loadConfig()
	if err != nil {
		return err
	}
	conn, err := rpc.Dial(cfg, service)
	if err != nil {
		return err
	}
	defer conn.Close()
	return readableError(cfg, service, calls(ctx, conn))
}

// readableError turns a gRPC status into an error for a person to read. INVALID_ARGUMENT becomes a usageError.
// Other kinds of error are returned unchanged.
func readableError(cfg *config.Config, service string, err error) error {
	s, isStatus := status.FromError(err)
	switch {
	case err == nil || !isStatus:
		return err
	case s.Code() == codes.InvalidArgument:
		return usageError{errors.New(s.Message())}
	case rpc.Unreachable(err):
		return fmt.Errorf("no %s answers at %s; is it running? (%s)", service, cfg.Service(service).Address, s.Message())
	}
	return errors.New(s.Message())
}
