package rpc

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shunt-cdc/shunt/services/internal/config"
)

// Replica is one process of a service.
type Replica struct {
	// Address is an IP address and a port.
	Address string
	// name is the address in the pipeline file, which a certificate must match.
	name string
}

// Replicas returns one for each DNS answer to each of a service's addresses,
// sorted. If some names don't resolve, it returns the others too.
func Replicas(ctx context.Context, cfg *config.Config, service string) ([]Replica, error) {
	var replicas []Replica
	var failures error
	for _, address := range cfg.Addresses(service) {
		host, port, _ := net.SplitHostPort(address) // Loading has checked it.
		ips, err := net.DefaultResolver.LookupIP(ctx, "ip", host)
		failures = errors.Join(failures, err)
		// One family only, as a replica often has an address in both.
		hasV4 := slices.ContainsFunc(ips, func(ip net.IP) bool { return ip.To4() != nil })
		for _, ip := range ips {
			if hasV4 == (ip.To4() != nil) {
				replicas = append(replicas, Replica{Address: net.JoinHostPort(ip.String(), port), name: address})
			}
		}
	}
	slices.SortFunc(replicas, func(a, b Replica) int { return strings.Compare(a.Address, b.Address) })
	return slices.CompactFunc(replicas, func(a, b Replica) bool { return a.Address == b.Address }), failures
}

// Dial returns a connection to this replica alone.
func (r Replica) Dial(cfg *config.Config) (*grpc.ClientConn, error) { return dialList(cfg, r) }

// Unreachable says whether a call failed for want of a server, rather than by a server's answer.
func Unreachable(err error) bool {
	return status.Code(err) == codes.Unavailable && Reason(err) == ""
}
