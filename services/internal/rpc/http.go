package rpc

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/shunt-cdc/shunt/services/internal/config"
)

// The HTTP paths that need no credentials, because health probes carry none. Their handlers must reveal nothing.
const (
	HealthPath = "/healthz"
	ReadyPath  = "/readyz"
)

// ListenHTTP opens an HTTP listener with the TLS settings of the pipeline file. It refuses an
// address that Config.CheckListener does not allow. setting names the setting or flag that gave the
// address, such as services.router.http.
func ListenHTTP(cfg *config.Config, setting, address string) (net.Listener, error) {
	if err := cfg.CheckListener(setting, address); err != nil {
		return nil, err
	}
	tlsConfig, err := serverTLS(cfg)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; to use another address, set %s", err, setting)
	}
	if tlsConfig != nil {
		return tls.NewListener(listener, tlsConfig), nil
	}
	return listener, nil
}

// ServeHTTP serves a listener from ListenHTTP until ctx ends, under the same access rules as gRPC.
// A browser sends the token as the password of basic authentication, with any user name. Cross-site
// requests are refused.
func ServeHTTP(ctx context.Context, cfg *config.Config, listener net.Listener, log *slog.Logger, handler http.Handler) error {
	server := &http.Server{
		Handler:           newAccessHandler(cfg, http.MaxBytesHandler(handler, MaxRequestBytes)),
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

// accessHandler authenticates each request before it calls next. It also checks the host name and
// the origin, which matters only for the requests of browsers.
type accessHandler struct {
	authenticator
	// allowedHosts are the names that a request's Host header may have. An IP address is always
	// allowed. If allowedHosts is nil, every name is allowed.
	allowedHosts []string
	next         http.Handler
}

func newAccessHandler(cfg *config.Config, next http.Handler) accessHandler {
	h := accessHandler{authenticator: newAuthenticator(cfg), next: next}
	// In DNS rebinding, another site points its own name at this server, and its page then counts
	// as same-origin. The browser does not give that page this server's credentials, so host names
	// need a check only if the server asks for no credentials.
	if !cfg.Authenticates() {
		machine, _ := os.Hostname()
		h.allowedHosts = append([]string{"localhost", machine}, cfg.Services.HttpHosts...)
		for _, service := range config.ServiceNames {
			h.allowedHosts = append(append(h.allowedHosts, cfg.Addresses(service)...), cfg.Service(service).Http)
		}
		for i, address := range h.allowedHosts {
			h.allowedHosts[i] = hostOf(address)
		}
	}
	return h
}

func hostOf(address string) string { return strings.ToLower((&url.URL{Host: address}).Hostname()) }

func (h accessHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("X-Frame-Options", "DENY")
	switch host, authErr := hostOf(r.Host), h.authenticate(tokenOf(r), r.TLS); {
	case r.Method == http.MethodGet && (r.URL.Path == HealthPath || r.URL.Path == ReadyPath):
		h.next.ServeHTTP(w, r)
	case h.allowedHosts != nil && net.ParseIP(host) == nil && !slices.Contains(h.allowedHosts, host):
		http.Error(w, "this service does not answer at that host name; if it should, add the name to services.http_hosts", http.StatusForbidden)
	case fromOtherSite(r):
		http.Error(w, "a page of another site may not call this service", http.StatusForbidden)
	case authErr != nil:
		if h.needToken {
			w.Header().Set("WWW-Authenticate", `Basic realm="Shunt: any user, with services.token as the password"`)
		}
		http.Error(w, authErr.Error(), http.StatusUnauthorized)
	default:
		h.next.ServeHTTP(w, r)
	}
}

func tokenOf(r *http.Request) string {
	if _, password, ok := r.BasicAuth(); ok {
		return password
	}
	return bearerToken(r.Header.Get("Authorization"))
}

// fromOtherSite says whether a page of another site made the request. A link to the front page is
// the only cross-site request that is allowed, so the result is false for such a link.
func fromOtherSite(r *http.Request) bool {
	if r.Method == http.MethodGet && r.URL.Path == "/" && r.Header.Get("Sec-Fetch-Dest") == "document" {
		return false
	}
	// CrossOriginProtection allows every GET, but a GET to Shunt can start work, such as a tap. So
	// the request is checked as a POST.
	asPost := *r
	asPost.Method = http.MethodPost
	return new(http.CrossOriginProtection).Check(&asPost) != nil
}
