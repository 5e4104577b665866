package rpc

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/tap"

	pipelinev1 "github.com/shunt-cdc/shunt/gen/shunt/pipeline/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
)

// gate decides who may call, over gRPC and HTTP alike.
type gate struct {
	needToken, needCertificate bool
	// Digests are compared, so that the time taken doesn't even tell the token's length.
	digest [sha256.Size]byte
}

func newGate(cfg *config.Config) gate {
	s := cfg.Services
	return gate{needToken: s.Token != "", needCertificate: s.MutualTls, digest: sha256.Sum256([]byte(s.Token))}
}

// admit checks what a caller showed. link is nil without TLS.
func (g gate) admit(token string, link *tls.ConnectionState) error {
	switch digest := sha256.Sum256([]byte(token)); {
	case g.needCertificate && (link == nil || len(link.VerifiedChains) == 0):
		return errors.New("this service needs a client certificate that its services.tls.ca_file signed")
	case g.needToken && token == "":
		return errors.New(`this service needs its services.token, as the header "authorization: Bearer TOKEN"`)
	case g.needToken && subtle.ConstantTimeCompare(digest[:], g.digest[:]) != 1:
		return errors.New("the token sent is not this service's services.token")
	}
	return nil
}

// admitCall returns a check that runs on a call's headers, so a stranger's request is never buffered or parsed.
func (g gate) admitCall(pipeline pipelineCheck) tap.ServerInHandle {
	return func(ctx context.Context, call *tap.Info) (context.Context, error) {
		var link *tls.ConnectionState
		if caller, ok := peer.FromContext(ctx); ok {
			if info, ok := caller.AuthInfo.(credentials.TLSInfo); ok {
				link = &info.State
			}
		}
		err := g.admit(bearer(strings.Join(call.Header["authorization"], ",")), link)
		// Probes carry no credentials.
		isProbe := call.FullMethodName == healthv1.Health_Check_FullMethodName || call.FullMethodName == healthv1.Health_Watch_FullMethodName
		if err != nil && !isProbe {
			return ctx, Errorf(codes.Unauthenticated, "CREDENTIALS_REFUSED", "%s: %v", strings.TrimPrefix(call.FullMethodName, "/"), err)
		}
		return ctx, pipeline.admit(call.Header, err == nil)
	}
}

// bearer returns the token of an authorization header, or "".
func bearer(header string) string {
	if scheme, token, _ := strings.Cut(header, " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}

// serverTLS returns the settings of every listener, or nil without TLS.
func serverTLS(cfg *config.Config) (*tls.Config, error) {
	settings := cfg.Services.Tls
	if settings == nil {
		return nil, nil
	}
	if settings.CertFile == "" {
		return nil, cfg.Errorf("services.tls", "a service needs cert_file and key_file to listen with TLS")
	}
	secured, err := cfg.TLS("services.tls", settings)
	if err == nil && cfg.Services.MutualTls {
		// The gate refuses a caller without a certificate. The handshake lets it through, for health checks.
		secured.ClientAuth, secured.ClientCAs = tls.VerifyClientCertIfGiven, secured.RootCAs
	}
	return secured, err
}

func serverCredentials(cfg *config.Config) (credentials.TransportCredentials, error) {
	secured, err := serverTLS(cfg)
	if secured == nil {
		return insecure.NewCredentials(), err
	}
	return credentials.NewTLS(secured), nil
}

// dialCredentials returns the options that every connection to a service needs.
func dialCredentials(cfg *config.Config) ([]grpc.DialOption, error) {
	s, transport := cfg.Services, insecure.NewCredentials()
	if s.Tls != nil {
		settings := s.Tls
		if !s.MutualTls {
			// Whoever runs a command need not be able to read the services' key.
			settings = &pipelinev1.TLS{CaFile: settings.CaFile, ServerName: settings.ServerName}
		}
		secured, err := cfg.TLS("services.tls", settings)
		if err != nil {
			return nil, err
		}
		transport = credentials.NewTLS(secured)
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

// RequireTransportSecurity is false because config has decided where the token may go without TLS.
func (callHeaders) RequireTransportSecurity() bool { return false }
