package main

import (
	"net"

	"github.com/spf13/cobra"

	"github.com/shunt-cdc/shunt/services/internal/cli/ui"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

func uiCommand(g *globalFlags) *cobra.Command {
	var address string
	cmd := &cobra.Command{
		Use:   "ui",
		Short: "Serve a read-only page that shows the flow live",
		Long: "Serve a read-only page that shows the flow live: rates, lag, halts, dead letters, the tap and explanations.\n" +
			"It asks for the same credentials as the services. A browser gives the token as the password of any user.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, _, err := net.SplitHostPort(address); err != nil {
				return usageErrorf("--listen: expected HOST:PORT, such as 127.0.0.1:7400")
			}
			cfg, err := g.loadConfig()
			if err != nil {
				return err
			}
			if err := cfg.RequireSources(); err != nil {
				return err
			}
			listener, err := rpc.ListenHTTP(cfg, "--listen", address)
			if err != nil {
				return err
			}
			scheme := "http://"
			if cfg.Services.Tls != nil {
				scheme = "https://"
			}
			log := g.logger()
			log.Info("serving the flow page", "url", scheme+config.Dialable(listener.Addr().String()))
			return ui.Serve(cmd.Context(), cfg, listener, log)
		},
	}
	cmd.Flags().StringVar(&address, "listen", "127.0.0.1:7400", "the page's `HOST:PORT`")
	return cmd
}
