package rpc_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// scriptedRouter acks each request with the length of its data. The data can also tell the router to fail or to panic.
type scriptedRouter struct {
	routerv1.UnimplementedRouterServer
	received chan []byte
}

func (r scriptedRouter) Split(stream routerv1.Router_SplitServer) error {
	for {
		req, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		switch r.received <- req.Data; string(req.Data) {
		case "status":
			return rpc.Errorf(codes.Aborted, "FENCED", "fenced")
		case "plain error":
			return errors.New("plain")
		case "panic":
			panic(token)
		}
		ack := &flowv1.Ack{Sequence: uint64(len(req.Data))}
		if err := stream.Send(&routerv1.SplitResponse{Reply: &flowv1.Reply{Kind: &flowv1.Reply_Ack{Ack: ack}}}); err != nil {
			return err
		}
	}
}

// startScriptedRouter returns a function that opens a stream. replicas is more addresses of routers, each after a comma.
func startScriptedRouter(t *testing.T, inProcess bool, replicas string) (open func() (routerv1.Router_SplitClient, context.CancelFunc), received chan []byte) {
	ctx, addr, listening, received := t.Context(), testbed.FreeAddr(t), make(chan struct{}), make(chan []byte, 100)
	if inProcess {
		ctx = rpc.WithInProcessStreams(ctx)
	}
	inBackground(t, func(context.Context) error {
		return rpc.Serve(ctx, settings(t, addr+replicas, ""), config.Router, quiet, func(server grpc.ServiceRegistrar) {
			routerv1.RegisterRouterServer(server, scriptedRouter{received: received})
			close(listening)
		})
	})
	<-listening
	client := routerv1.NewRouterClient(dial(t, addr, ""))
	return func() (routerv1.Router_SplitClient, context.CancelFunc) {
		ctx, cancel := context.WithCancel(ctx)
		t.Cleanup(cancel)
		stream, err := client.Split(ctx)
		if err != nil {
			t.Fatal(err)
		}
		return stream, cancel
	}, received
}

func TestAnInProcessStreamEndsAsANetworkStreamDoes(t *testing.T) {
	for last, want := range map[string][]string{
		"close":       {"2", "5", "EOF"},
		"status":      {"2", "Aborted"},
		"plain error": {"2", "Unknown"},
		"panic":       {"2", "Internal"},
		"cancel":      {"2", "6", "Canceled"},
	} {
		for _, inProcess := range []bool{false, true} {
			open, _ := startScriptedRouter(t, inProcess, "")
			stream, cancel := open()
			for _, data := range []string{"ab", last} {
				if err := stream.Send(&routerv1.SplitRequest{Data: []byte(data)}); err != nil {
					t.Fatal(err)
				}
			}
			if last == "close" {
				_ = stream.CloseSend()
			}
			var got []string
			response, err := stream.Recv()
			for ; err == nil; response, err = stream.Recv() {
				if got = append(got, fmt.Sprint(response.Reply.GetAck().Sequence)); last == "cancel" && len(got) == 2 {
					cancel()
				}
			}
			end := status.Code(err).String()
			if errors.Is(err, io.EOF) {
				end = "EOF"
			}
			if got = append(got, end); !slices.Equal(got, want) {
				t.Errorf("%s, in process %t: got %v, want %v", last, inProcess, got, want)
			}
		}
	}
}

// slowRouter's Split takes a moment to end after its call was cancelled, as a publisher does that aborts a transaction.
type slowRouter struct {
	routerv1.UnimplementedRouterServer
	started, ended chan struct{}
}

func (r slowRouter) Split(stream routerv1.Router_SplitServer) error {
	close(r.started)
	<-stream.Context().Done()
	time.Sleep(200 * time.Millisecond)
	close(r.ended)
	return nil
}

func TestServeWaitsForAnInProcessCall(t *testing.T) {
	ctx, stop := context.WithCancel(rpc.WithInProcessStreams(t.Context()))
	addr, r := testbed.FreeAddr(t), slowRouter{started: make(chan struct{}), ended: make(chan struct{})}
	err := rpc.Serve(ctx, settings(t, addr, ""), config.Router, quiet, func(server grpc.ServiceRegistrar) {
		routerv1.RegisterRouterServer(server, r)
		if _, err := routerv1.NewRouterClient(dial(t, addr, "")).Split(ctx); err != nil {
			t.Fatal(err)
		}
		<-r.started
		stop()
	})
	select {
	case <-r.ended:
	default:
		t.Errorf("Serve returned %v while the call was running", err)
	}
}

func TestOnlyAServiceWithoutOtherReplicasGetsTheSendersOwnBuffer(t *testing.T) {
	for replicas, want := range map[string]bool{"": true, "," + testbed.FreeAddr(t): false} {
		open, received := startScriptedRouter(t, true, replicas)
		stream, _ := open()
		sent := append(make([]byte, 0, 100), "ab"...)
		if err := stream.Send(&routerv1.SplitRequest{Data: sent}); err != nil {
			t.Fatal(err)
		}
		// A buffer that has lost its capacity would go back to the wrong class of its pool.
		got := <-received
		if same := &got[0] == &sent[0] && cap(got) == cap(sent); same != want {
			t.Errorf("with replicas %q, the router got the same buffer: %t", replicas, same)
		}
	}
}
