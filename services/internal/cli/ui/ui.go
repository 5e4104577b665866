// Package ui serves the flow page, a read-only web page that shows a pipeline live. It uses only the public
// API of the services, and calls that API only while a browser is asking.
//
// Read Serve first, which lists the HTTP paths. The browser's code is in the folder page, and starts in
// main.js.
package ui

import (
	"context"
	"embed"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/cli/overview"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

//go:embed page
var files embed.FS

// contentSecurityPolicy lets the page load only its own files. It allows no trusted types, so the browser
// refuses to turn any string into markup or code, even if a script tries to.
const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// callTimeout is longer than a service's own timeout for Kafka, so that the page gets the service's more
// detailed error.
const callTimeout = 30 * time.Second

// protoJSON writes 64-bit numbers as strings, so a browser cannot round them.
var protoJSON = protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}

// Serve serves the page on a listener from rpc.ListenHTTP, until ctx ends.
func Serve(ctx context.Context, cfg *config.Config, listener net.Listener, log *slog.Logger) error {
	defer listener.Close()
	keeperConn, err := rpc.Dial(cfg, config.OffsetKeeper)
	if err != nil {
		return err
	}
	defer keeperConn.Close()
	routerConn, err := rpc.Dial(cfg, config.Router)
	if err != nil {
		return err
	}
	defer routerConn.Close()
	pipeline := overview.New(cfg, keeperConn)
	defer pipeline.Close()
	page, err := fs.Sub(files, "page")
	if err != nil {
		return err
	}
	router := routerv1.NewRouterClient(routerConn)

	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(page))
	mux.HandleFunc("GET "+rpc.HealthPath, func(http.ResponseWriter, *http.Request) {})
	// Snapshots use the server's context and not a request's. All pages share one snapshot, so a page that
	// closes must not cancel it.
	mux.Handle("GET /api/state", &stateHandler{measure: func(window time.Duration) *overview.Snapshot { return pipeline.SnapshotOver(ctx, window) }})
	mux.Handle("GET /api/tap", tapHandler{cfg})
	mux.Handle("POST /api/explain", proxyRPC(router.Explain))
	return rpc.ServeHTTP(ctx, cfg, listener, log, withSecurityHeaders(mux))
}

func withSecurityHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentSecurityPolicy)
		w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
		w.Header().Set("Cache-Control", "no-store") // Responses hold rows, which must not stay in the browser's disk cache.
		next.ServeHTTP(w, r)
	})
}

// proxyRPC returns an HTTP handler that calls one unary RPC. The request and the response are in their JSON
// form, and an error is plain text.
func proxyRPC[T any, Request interface {
	*T
	proto.Message
}, Response proto.Message](call func(context.Context, Request, ...grpc.CallOption) (Response, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		request := Request(new(T))
		body, err := io.ReadAll(r.Body)
		if err == nil {
			err = protojson.Unmarshal(body, request)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), callTimeout)
		defer cancel()
		response, err := call(ctx, request)
		if err != nil {
			http.Error(w, errorText(err), httpStatus(err))
			return
		}
		body, err = protoJSON.Marshal(response)
		writeJSON(w, body, err)
	}
}

func writeJSON(w http.ResponseWriter, body []byte, err error) {
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(body) // This fails only if the browser has disconnected.
}

func errorText(err error) string {
	if rpc.Unreachable(err) {
		return "the service does not answer: " + rpc.Message(err)
	}
	return rpc.Message(err)
}

func httpStatus(err error) int {
	if code := status.Code(err); code == codes.InvalidArgument || code == codes.NotFound || code == codes.OutOfRange {
		return http.StatusBadRequest
	}
	return http.StatusBadGateway
}
