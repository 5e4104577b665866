package rpc_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	healthv1 "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

func TestAProbeOfAnotherPipelineFailsAndLearnsNoNameWithoutTheToken(t *testing.T) {
	addr := serve(t, "token: "+token)
	for services, want := range map[string]string{"token: " + token: `belongs to pipeline "p", not to pipeline "crm"`, "": "belongs to another pipeline"} {
		cfg, err := config.Parse("crm.yaml", fmt.Appendf(nil, "pipeline: crm\nservices: {router: {listen: %q}, %s}", addr, services))
		if err != nil {
			t.Fatal(err)
		}
		conn, err := rpc.Dial(cfg, config.Router)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		for _, ctx := range []context.Context{t.Context(), rpc.ForOtherGroup(t.Context())} {
			_, err = healthv1.NewHealthClient(conn).Check(ctx, &healthv1.HealthCheckRequest{})
			if rpc.Reason(err) != "WRONG_PIPELINE" || !strings.Contains(rpc.Message(err), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	}
}
