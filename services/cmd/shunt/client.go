package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

const callTimeout = 30 * time.Second

// call makes calls to any one replica of a service, and words their error for people.
func (g *globals) call(ctx context.Context, service string, calls func(context.Context, *grpc.ClientConn) error) error {
	cfg, err := g.load()
	if err != nil {
		return err
	}
	conn, err := rpc.Dial(cfg, service)
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return callError(cfg, service, calls(ctx, conn))
}

func callError(cfg *config.Config, service string, err error) error {
	s, isStatus := status.FromError(err)
	switch {
	case err == nil || !isStatus:
		return err
	case s.Code() == codes.InvalidArgument:
		return usageError{errors.New(s.Message())}
	case s.Code() == codes.Unavailable && rpc.Reason(err) == "":
		return fmt.Errorf("no %s answers at %s; is it running? (%s)", service, cfg.Service(service).Address, s.Message())
	}
	return errors.New(s.Message())
}

// replicasOf returns, for each replica of a service, a pipeline that reaches only that one.
func replicasOf(ctx context.Context, cfg *config.Config, service string) ([]*config.Config, error) {
	var replicas []*config.Config
	for _, address := range cfg.Addresses(service) {
		host, port, _ := net.SplitHostPort(address) // Loading has checked it.
		// One family only, as a replica often has an address in both.
		ips, err := net.DefaultResolver.LookupIP(ctx, "ip4", host)
		if err != nil {
			ips, err = net.DefaultResolver.LookupIP(ctx, "ip6", host)
		}
		if err != nil {
			return nil, fmt.Errorf("finding the %s: %w", service, err)
		}
		for _, ip := range ips {
			replica := *cfg
			replica.Pipeline = proto.CloneOf(cfg.Pipeline)
			replica.Service(service).Address = net.JoinHostPort(ip.String(), port)
			replicas = append(replicas, &replica)
		}
	}
	return replicas, nil
}
