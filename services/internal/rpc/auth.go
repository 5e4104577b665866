package rpc

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/tap"

	"github.com/shunt-cdc/shunt/services/internal/config"
)

// authenticator checks the credentials of callers, for both gRPC and HTTP.
type authenticator struct {
	needToken, needCertificate bool
	// Tokens are compared by their digests, so that the duration of a comparison does not reveal
	// even the token's length.
	tokenDigest [sha256.Size]byte
}

func newAuthenticator(cfg *config.Config) authenticator {
	s := cfg.Services
	return authenticator{needToken: s.Token != "", needCertificate: s.MutualTls, tokenDigest: sha256.Sum256([]byte(s.Token))}
}

// authenticate checks a caller's token and client certificate. tlsState is nil for a connection
// without TLS.
func (a authenticator) authenticate(token string, tlsState *tls.ConnectionState) error {
	switch digest := sha256.Sum256([]byte(token)); {
	case a.needCertificate && (tlsState == nil || len(tlsState.VerifiedChains) == 0):
		return errors.New("this service needs a client certificate that its services.tls.ca_file signed")
	case a.needToken && token == "":
		return errors.New(`this service needs its services.token, as the header "authorization: Bearer TOKEN"`)
	case a.needToken && subtle.ConstantTimeCompare(digest[:], a.tokenDigest[:]) != 1:
		return errors.New("the token sent is not this service's services.token")
	}
	return nil
}

// checkCallHeaders returns a gRPC hook that authenticates a call and checks the call's pipeline.
// The hook runs when the headers arrive, so the request of a refused caller is never buffered or
// parsed.
func (a authenticator) checkCallHeaders(pipeline pipelineCheck) tap.ServerInHandle {
	return func(ctx context.Context, call *tap.Info) (context.Context, error) {
		var tlsState *tls.ConnectionState
		if caller, ok := peer.FromContext(ctx); ok {
			if info, ok := caller.AuthInfo.(credentials.TLSInfo); ok {
				tlsState = &info.State
			}
		}
		err := a.authenticate(bearerToken(strings.Join(call.Header["authorization"], ",")), tlsState)
		// Health probes carry no credentials.
		isProbe := call.FullMethodName == healthv1.Health_Check_FullMethodName || call.FullMethodName == healthv1.Health_Watch_FullMethodName
		if err != nil && !isProbe {
			return ctx, Errorf(codes.Unauthenticated, "CREDENTIALS_REFUSED", "%s: %v", strings.TrimPrefix(call.FullMethodName, "/"), err)
		}
		return ctx, pipeline.check(call.Header, err == nil)
	}
}

// bearerToken returns the token of an authorization header, or "".
func bearerToken(header string) string {
	if scheme, token, _ := strings.Cut(header, " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}
