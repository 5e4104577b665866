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
	// configuredAddress is the address in the pipeline file, which a certificate must match.
	configuredAddress string
}

// Replicas resolves a service's addresses, and returns one Replica for each IP address and port,
// sorted. If some names do not resolve, it returns an error together with the replicas of the other
// names.
func Replicas(ctx context.Context, cfg *config.Config, service string) ([]Replica, error) {
	var replicas []Replica
	var failures error
	for _, address := range cfg.Addresses(service) {
		host, port, _ := net.SplitHostPort(address) // The address was validated when the file was loaded.
		ips, err := net.DefaultResolver.LookupIP(ctx, "ip", host)
		failures = errors.Join(failures, err)
		// A replica often has both an IPv4 and an IPv6 address. So IPv6 addresses are used only if
		// the name has no IPv4 address.
		hasV4 := slices.ContainsFunc(ips, func(ip net.IP) bool { return ip.To4() != nil })
		for _, ip := range ips {
			if hasV4 == (ip.To4() != nil) {
				replicas = append(replicas, Replica{Address: net.JoinHostPort(ip.String(), port), configuredAddress: address})
			}
		}
	}
	slices.SortFunc(replicas, func(a, b Replica) int { return strings.Compare(a.Address, b.Address) })
	return slices.CompactFunc(replicas, func(a, b Replica) bool { return a.Address == b.Address }), failures
}

// Dial returns a connection to this replica alone.
func (r Replica) Dial(cfg *config.Config) (*grpc.ClientConn, error) { return dialList(cfg, r) }

// Unreachable says whether a call failed because it reached no server. It returns false for an
// UNAVAILABLE status that a service of Shunt sent, because such a status has a reason.
func Unreachable(err error) bool {
	return status.Code(err) == codes.Unavailable && Reason(err) == ""
}
