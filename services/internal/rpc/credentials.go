package rpc

import (
	"context"
	"crypto/tls"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	pipelinev1 "github.com/shunt-cdc/shunt/gen/shunt/pipeline/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
)

// serverTLS returns the TLS configuration of every listener, or nil if services.tls is not set.
func serverTLS(cfg *config.Config) (*tls.Config, error) {
	settings := cfg.Services.Tls
	if settings == nil {
		return nil, nil
	}
	if settings.CertFile == "" {
		return nil, cfg.Errorf("services.tls", "a service needs cert_file and key_file to listen with TLS")
	}
	tlsConfig, err := cfg.TLS("services.tls", settings)
	if err == nil && cfg.Services.MutualTls {
		// The handshake accepts a caller without a certificate, so that health probes work. The
		// authenticator refuses such a caller's other calls.
		tlsConfig.ClientAuth, tlsConfig.ClientCAs = tls.VerifyClientCertIfGiven, tlsConfig.RootCAs
	}
	return tlsConfig, err
}

func serverCredentials(cfg *config.Config) (credentials.TransportCredentials, error) {
	tlsConfig, err := serverTLS(cfg)
	if tlsConfig == nil {
		return insecure.NewCredentials(), err
	}
	return credentials.NewTLS(tlsConfig), nil
}

// dialCredentials returns the options that every connection to a service needs.
func dialCredentials(cfg *config.Config) ([]grpc.DialOption, error) {
	s, transport := cfg.Services, insecure.NewCredentials()
	if s.Tls != nil {
		settings := s.Tls
		if !s.MutualTls {
			// The certificate and key are not loaded, so the user of a command does not need access
			// to the services' key.
			settings = &pipelinev1.TLS{CaFile: settings.CaFile, ServerName: settings.ServerName}
		}
		tlsConfig, err := cfg.TLS("services.tls", settings)
		if err != nil {
			return nil, err
		}
		transport = credentials.NewTLS(tlsConfig)
	}
	options := []grpc.DialOption{grpc.WithTransportCredentials(transport)}
	if name := s.Tls.GetServerName(); name != "" {
		options = append(options, grpc.WithAuthority(name)) // gRPC overwrites the name in tls.Config.
	}
	if s.Token != "" {
		options = append(options, grpc.WithPerRPCCredentials(callHeaders{"authorization": "Bearer " + s.Token}))
	}
	return options, nil
}

// callHeaders is metadata that goes with every call of a connection.
type callHeaders map[string]string

func (h callHeaders) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return h, nil
}

// RequireTransportSecurity returns false, because package config has already checked where the
// token may be sent without TLS.
func (callHeaders) RequireTransportSecurity() bool { return false }
