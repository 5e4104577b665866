package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/spf13/cobra"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

const healthTimeout = 3 * time.Second

func healthCommand(g *globalFlags) *cobra.Command {
	var url string
	cmd := &cobra.Command{
		Use:   "health [SERVICE...]",
		Short: "Check that the services on this host are serving: a probe for containers",
		Long: "Asks each service, or all four, at its own listen address and not at the address that it shares\n" +
			"with its replicas. It prints nothing and exits 0 if all are serving.",
		ValidArgs: config.ServiceNames,
		Args:      cobra.OnlyValidArgs,
		RunE: func(cmd *cobra.Command, names []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), healthTimeout)
			defer cancel()
			if url != "" {
				if len(names) > 0 {
					return usageErrorf("give either services or --url")
				}
				return probeURL(ctx, url)
			}
			if len(names) == 0 {
				names = config.ServiceNames
			}
			for _, name := range names {
				if err := g.probeService(ctx, name); err != nil {
					return err
				}
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&url, "url", "", "check that this `URL` answers 200 instead, such as the flow page's /healthz")
	return cmd
}

// probeService checks the health of the service's replica on this host, at the replica's listen address.
func (g *globalFlags) probeService(ctx context.Context, service string) error {
	cfg, err := g.loadConfig()
	if err != nil {
		return err
	}
	if tls := cfg.Services.Tls; tls != nil {
		// The certificate is for the host name that other services dial, and not for the listen address.
		host, _, _ := net.SplitHostPort(cfg.Addresses(service)[0])
		tls.ServerName = cmp.Or(tls.ServerName, host)
	}
	settings := cfg.Service(service)
	settings.Address = config.Dialable(settings.Listen)
	conn, err := rpc.Dial(cfg, service)
	if err != nil {
		return err
	}
	defer conn.Close()
	resp, err := healthv1.NewHealthClient(conn).Check(ctx, &healthv1.HealthCheckRequest{})
	if err == nil && resp.Status != healthv1.HealthCheckResponse_SERVING {
		return fmt.Errorf("the %s at %s is not serving; its log says why", service, settings.Address)
	}
	return readableError(cfg, service, err)
}

func probeURL(ctx context.Context, url string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return usageErrorf("--url: %w", err)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", req.URL.Redacted(), resp.Status)
	}
	return nil
}
