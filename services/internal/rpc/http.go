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

// The HTTP paths that need no credentials, since probes carry none. Their handlers must reveal nothing.
const (
	HealthPath = "/healthz"
	ReadyPath  = "/readyz"
)

// ListenHTTP opens an HTTP listener under the file's rules for exposure and TLS.
// setting names where the address came from, such as services.router.http.
func ListenHTTP(cfg *config.Config, setting, address string) (net.Listener, error) {
	if err := cfg.CheckListener(setting, address); err != nil {
		return nil, err
	}
	secured, err := serverTLS(cfg)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; to use another address, set %s", err, setting)
	}
	if secured != nil {
		return tls.NewListener(listener, secured), nil
	}
	return listener, nil
}

// ServeHTTP serves a listener from ListenHTTP until ctx ends, under the same
// access rules as gRPC. A browser gives the token as the password of any user.
// Requests that a page of another site has made are refused.
func ServeHTTP(ctx context.Context, cfg *config.Config, listener net.Listener, log *slog.Logger, handler http.Handler) error {
	server := &http.Server{
		Handler:           newDoor(cfg, http.MaxBytesHandler(handler, MaxRequestBytes)),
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

// door is the gate, with the checks that only a browser's requests need.
type door struct {
	gate
	// hosts are the names that may be asked for. Nil lets any pass.
	hosts []string
	next  http.Handler
}

func newDoor(cfg *config.Config, next http.Handler) door {
	d := door{gate: newGate(cfg), next: next}
	// A site that points its own name at us (DNS rebinding) passes for our page, but gets none of its credentials.
	if !cfg.Authenticates() {
		machine, _ := os.Hostname()
		d.hosts = append([]string{"localhost", machine}, cfg.Services.HttpHosts...)
		for _, service := range config.ServiceNames {
			d.hosts = append(append(d.hosts, cfg.Addresses(service)...), cfg.Service(service).Http)
		}
		for i, address := range d.hosts {
			d.hosts[i] = hostOf(address)
		}
	}
	return d
}

func hostOf(address string) string { return strings.ToLower((&url.URL{Host: address}).Hostname()) }

func (d door) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("X-Frame-Options", "DENY")
	switch host, refusal := hostOf(r.Host), d.admit(tokenOf(r), r.TLS); {
	case r.Method == http.MethodGet && (r.URL.Path == HealthPath || r.URL.Path == ReadyPath):
		d.next.ServeHTTP(w, r)
	case d.hosts != nil && net.ParseIP(host) == nil && !slices.Contains(d.hosts, host):
		http.Error(w, "this service does not answer at that host name; if it should, add the name to services.http_hosts", http.StatusForbidden)
	case fromOtherSite(r):
		http.Error(w, "a page of another site may not call this service", http.StatusForbidden)
	case refusal != nil:
		if d.needToken {
			w.Header().Set("WWW-Authenticate", `Basic realm="Shunt: any user, with services.token as the password"`)
		}
		http.Error(w, refusal.Error(), http.StatusUnauthorized)
	default:
		d.next.ServeHTTP(w, r)
	}
}

func tokenOf(r *http.Request) string {
	if _, password, ok := r.BasicAuth(); ok {
		return password
	}
	return bearer(r.Header.Get("Authorization"))
}

// fromOtherSite lets other sites do no more than link to the front page.
func fromOtherSite(r *http.Request) bool {
	if r.Method == http.MethodGet && r.URL.Path == "/" && r.Header.Get("Sec-Fetch-Dest") == "document" {
		return false
	}
	// The library passes every GET, but ours can start work, such as a tap.
	write := *r
	write.Method = http.MethodPost
	return new(http.CrossOriginProtection).Check(&write) != nil
}
