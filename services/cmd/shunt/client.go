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

// call makes calls to any one replica of a service, and words their error for people.
func (g *globals) call(ctx context.Context, service string, calls func(context.Context, *grpc.ClientConn) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return g.callAtLength(ctx, service, calls)
}

// callAtLength is call without a deadline.
func (g *globals) callAtLength(ctx context.Context, service string, calls func(context.Context, *grpc.ClientConn) error) error {
	cfg, err := g.load()
	if err != nil {
		return err
	}
	conn, err := rpc.Dial(cfg, service)
	if err != nil {
		return err
	}
	defer conn.Close()
	return callError(cfg, service, calls(ctx, conn))
}

func callError(cfg *config.Config, service string, err error) error {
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
