// Package ui serves the flow page. It changes nothing, knows the pipeline only
// through the public API, and calls that only while a page asks.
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

// With no trusted types, the browser refuses to turn any string into markup or code, should a script try.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// callTimeout is longer than a service's own wait for Kafka, whose error says more.
const callTimeout = 30 * time.Second

// toJSON writes 64-bit numbers as strings, so a browser cannot round them.
var toJSON = protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}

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
	// Not a request's context: a page that closes must not spoil the snapshot that others share.
	mux.Handle("GET /api/state", &watcher{measure: func(over time.Duration) *overview.Snapshot { return pipeline.Measure(ctx, over) }})
	mux.Handle("GET /api/tap", tapper{cfg})
	mux.Handle("POST /api/explain", relay(router.Explain))
	return rpc.ServeHTTP(ctx, cfg, listener, log, guarded(mux))
}

func guarded(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
		w.Header().Set("Cache-Control", "no-store") // Rows must not stay on the reader's disk.
		next.ServeHTTP(w, r)
	})
}

// relay offers one RPC, with its request and response in their JSON form and its error as text.
func relay[T any, Request interface {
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
			http.Error(w, describe(err), httpStatus(err))
			return
		}
		body, err = toJSON.Marshal(response)
		reply(w, body, err)
	}
}

func reply(w http.ResponseWriter, body []byte, err error) {
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(body) // It fails only if the page has gone.
}

func describe(err error) string {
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
