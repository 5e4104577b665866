package rpc

import (
	"context"
	"errors"
	"io"
	"reflect"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pipelinev1 "github.com/shunt-cdc/shunt/gen/shunt/pipeline/v1"
	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
)

// When the services run in one process, as under shunt run, the streams that carry records do not cross a socket. Each message
// is handed to the receiver in memory, behind the same generated interfaces. All other calls use gRPC as usual.
//
// The receiver gets the sender's own fields, with no copy. So after Send, neither side may change what the other side may still read.

var inProcessMethods = []string{routerv1.Router_Split_FullMethodName, publisherv1.Publisher_Publish_FullMethodName, publisherv1.Publisher_Deliver_FullMethodName}

// handlersKey is the context key of a *sync.Map. That map has a func(grpc.ServerStream) error for each method that the process serves.
type handlersKey struct{}

// WithInProcessStreams returns the context for services that share a process and a configuration.
// A stream of inProcessMethods that is opened under this context goes directly to a service that runs under this context.
func WithInProcessStreams(ctx context.Context) context.Context {
	return context.WithValue(ctx, handlersKey{}, &sync.Map{})
}

// InProcessStreamsOf returns a function that adds the in-process services of a service's context to another context.
// A handler needs that to call another service in memory, because a call from the network has a context of its own.
func InProcessStreamsOf(service context.Context) func(context.Context) context.Context {
	handlers := service.Value(handlersKey{})
	return func(ctx context.Context) context.Context { return context.WithValue(ctx, handlersKey{}, handlers) }
}

// registrar registers a service with a gRPC server, and also offers the service's in-process methods.
type registrar struct {
	server      *grpc.Server
	interceptor interceptor
	// handlers is nil if the service is called only over the network.
	handlers *sync.Map
	offered  []string
	// running is read-locked by each in-process call.
	running sync.RWMutex
}

// newRegistrar offers no method if the service's address was set to anything but the service's own listener. The user then wants other replicas to be called.
func newRegistrar(ctx context.Context, server *grpc.Server, settings *pipelinev1.Service, interceptor interceptor) *registrar {
	r := &registrar{server: server, interceptor: interceptor}
	if settings.Address == config.Dialable(settings.Listen) {
		r.handlers, _ = ctx.Value(handlersKey{}).(*sync.Map)
	}
	return r
}

// RegisterService implements grpc.ServiceRegistrar.
func (r *registrar) RegisterService(service *grpc.ServiceDesc, implementation any) {
	r.server.RegisterService(service, implementation)
	for _, stream := range service.Streams {
		if method := "/" + service.ServiceName + "/" + stream.StreamName; r.handlers != nil && slices.Contains(inProcessMethods, method) {
			r.offered = append(r.offered, method)
			r.handlers.Store(method, func(s grpc.ServerStream) (err error) {
				r.running.RLock()
				defer r.running.RUnlock()
				defer r.interceptor.recoverPanic(method, &err)
				return stream.Handler(implementation, s)
			})
		}
	}
}

// withdraw makes new calls use the network again.
func (r *registrar) withdraw() {
	for _, method := range r.offered {
		r.handlers.Delete(method)
	}
}

// awaitCalls returns once no in-process call is running, or at the deadline. A handler
// that is cut off by the end of the process could not abort its Kafka transaction.
func (r *registrar) awaitCalls(deadline time.Time) {
	ended := make(chan struct{})
	go func() {
		r.running.Lock()
		defer r.running.Unlock()
		close(ended)
	}()
	select {
	case <-ended:
	case <-time.After(time.Until(deadline)):
	}
}

// callInProcess is a client's interceptor. It runs the handler directly if this process serves the method.
func callInProcess(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, overNetwork grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	if handlers, shared := ctx.Value(handlersKey{}).(*sync.Map); shared {
		if handler, served := handlers.Load(method); served {
			return startPipe(ctx, handler.(func(grpc.ServerStream) error)), nil
		}
	}
	return overNetwork(ctx, desc, conn, method, options...)
}

// pipe is one in-process call. Its two ends behave as gRPC's streams do.
type pipe struct {
	// clientCtx is the caller's context. serverCtx also ends when the handler has returned, and result is then set.
	clientCtx, serverCtx context.Context
	result               error
	handlerDone          chan struct{}

	requests, responses chan proto.Message
	closeRequests       func()
}

func startPipe(ctx context.Context, handler func(grpc.ServerStream) error) grpc.ClientStream {
	serverCtx, cancel := context.WithCancel(ctx)
	p := &pipe{
		clientCtx: ctx, serverCtx: serverCtx, handlerDone: make(chan struct{}),
		requests: make(chan proto.Message, 1), responses: make(chan proto.Message, 1),
	}
	p.closeRequests = sync.OnceFunc(func() { close(p.requests) })
	go func() {
		p.result = asStatus(handler(serverEnd{p}))
		cancel()
		close(p.handlerDone)
	}()
	return clientEnd{p}
}

// asStatus converts an error as a gRPC server does with a handler's error.
func asStatus(err error) error {
	if s, isStatus := status.FromError(err); isStatus {
		return s.Err()
	}
	return status.FromContextError(err).Err()
}

// moveFields makes to refer to the fields of from. It does not use protoreflect, which
// drops the spare capacity of a bytes field, so a pooled buffer could not be reused.
func moveFields(to any, from proto.Message) {
	target := reflect.ValueOf(to).Elem()
	for field, value := range reflect.ValueOf(from).Elem().Fields() {
		if field.IsExported() {
			target.FieldByIndex(field.Index).Set(value)
		}
	}
}

type clientEnd struct{ *pipe }

// SendMsg returns io.EOF once the call has ended. RecvMsg then gives the reason.
func (c clientEnd) SendMsg(request any) error {
	select {
	case c.requests <- request.(proto.Message):
		return nil
	case <-c.serverCtx.Done():
		return io.EOF
	}
}

func (c clientEnd) CloseSend() error {
	c.closeRequests()
	return nil
}

// RecvMsg returns all responses that the handler has sent, and only then the handler's result.
func (c clientEnd) RecvMsg(response any) error {
	select {
	case sent := <-c.responses:
		moveFields(response, sent)
		return nil
	case <-c.clientCtx.Done():
		return asStatus(c.clientCtx.Err())
	case <-c.handlerDone:
	}
	if len(c.responses) > 0 {
		moveFields(response, <-c.responses)
		return nil
	}
	if c.result == nil {
		return io.EOF
	}
	return c.result
}

func (c clientEnd) Context() context.Context   { return c.clientCtx }
func (clientEnd) Header() (metadata.MD, error) { return nil, errNoMetadata }
func (clientEnd) Trailer() metadata.MD         { return nil }

type serverEnd struct{ *pipe }

func (s serverEnd) SendMsg(response any) error {
	select {
	case s.responses <- response.(proto.Message):
		return nil
	case <-s.serverCtx.Done():
		return asStatus(s.serverCtx.Err())
	}
}

func (s serverEnd) RecvMsg(request any) error {
	select {
	case sent, more := <-s.requests:
		if !more {
			return io.EOF
		}
		moveFields(request, sent)
		return nil
	case <-s.serverCtx.Done():
		return asStatus(s.serverCtx.Err())
	}
}

var errNoMetadata = errors.New("an in-process stream carries no metadata")

func (s serverEnd) Context() context.Context   { return s.serverCtx }
func (serverEnd) SetHeader(metadata.MD) error  { return errNoMetadata }
func (serverEnd) SendHeader(metadata.MD) error { return errNoMetadata }
func (serverEnd) SetTrailer(metadata.MD)       {}
