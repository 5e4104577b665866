package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

func TestKillingAnyServiceLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	r := newShopRun(t, 3)
	random := rand.New(rand.NewPCG(1, 1))
	r.Start()
	r.underLoad(func() {
		r.waitForFlow()
		for _, replica := range slices.Concat(r.Replicas(), r.Replicas()) {
			// An ack has just arrived. Sleep for a random time, so that the kills happen at different
			// points of a round.
			time.Sleep(time.Duration(random.IntN(30)) * time.Millisecond)
			replica.Kill()
			replica.Start()
			restarted := time.Now()
			r.waitForFlow()
			t.Logf("%s: caught up %v after its restart", replica.Name, time.Since(restarted).Round(time.Millisecond))
		}
	})
	r.verify()
}

func TestSIGTERMDrainsWithNothingAbortedOrRepeated(t *testing.T) {
	t.Parallel()
	r := newShopRun(t, 3)
	r.Start()
	r.underLoad(func() {
		for _, replica := range r.Replicas() {
			r.waitForFlow()
			if code := replica.Stop(); code != 0 {
				t.Errorf("%s exited with %d", replica.Name, code)
			}
			replica.Start()
			replica.Dial()
		}
	})
	r.verify()

	// An aborted transaction leaves records that only a read_uncommitted reader sees.
	topic := r.env.Name + "DWD_ORDER_INFO_I"
	committed := r.env.Read(topic)
	client := r.env.Client(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadUncommitted()))
	for len(committed) > 0 {
		fetches := client.PollRecords(t.Context(), len(committed))
		must(t, fetches.Err())
		for record := range fetches.RecordsAll() {
			if record.Offset != committed[0].Offset {
				t.Fatalf("offset %d of %s was aborted", record.Offset, topic)
			}
			committed = committed[1:]
		}
	}
}

func TestServicesStartInAnyOrder(t *testing.T) {
	t.Parallel()
	// Each service is started last once, after the other services have noticed that it is missing.
	for i, last := range testbed.Services {
		t.Run(last+" last", func(t *testing.T) {
			t.Parallel()
			r := newShopRun(t, 2)
			r.send(100)
			for _, replica := range r.Replicas(slices.Concat(testbed.Services[i+1:], testbed.Services[:i])...) {
				replica.Start()
				replica.Dial()
			}
			if last == testbed.Keeper {
				r.Service(testbed.Ingest).WaitForLog("waiting for the offset-keeper")
			} else if last != testbed.Ingest {
				r.Service(testbed.Ingest).WaitForLog("assigned")
			}
			r.Service(last).Start()
			r.verify()
		})
	}
}

func TestFourProcessesResumeWhereOneProcessStopped(t *testing.T) {
	t.Parallel()
	r := newShopRun(t, 2)
	all := r.StartInOneProcess()
	r.underLoad(func() {
		r.waitForFlow()
		if code := all.Stop(); code != 0 {
			t.Errorf("shunt run exited with %d", code)
		}
	})
	r.send(100)
	r.Start()
	r.verify()
}

func TestEachServiceServesHealthAndReflection(t *testing.T) {
	t.Parallel()
	r := newShopRun(t, 1)
	r.Start()
	for service, api := range map[string]string{
		testbed.Ingest: "Ingest", testbed.Router: "Router", testbed.Keeper: "OffsetKeeper", testbed.Publisher: "Publisher",
	} {
		name := fmt.Sprintf("shunt.%s.v1.%s", strings.ToLower(api), api)
		conn := r.Service(service).Dial()
		for _, checked := range []string{"", name} {
			testbed.Eventually(t, service+" to be healthy", func() error {
				health, err := healthpb.NewHealthClient(conn).Check(t.Context(), &healthpb.HealthCheckRequest{Service: checked})
				if err == nil && health.Status != healthpb.HealthCheckResponse_SERVING {
					return fmt.Errorf("%q is %v", checked, health.Status)
				}
				return err
			})
		}
		stream, err := reflectionpb.NewServerReflectionClient(conn).ServerReflectionInfo(t.Context())
		must(t, err)
		must(t, stream.Send(&reflectionpb.ServerReflectionRequest{
			MessageRequest: &reflectionpb.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: name},
		}))
		reply, err := stream.Recv()
		if len(reply.GetFileDescriptorResponse().GetFileDescriptorProto()) == 0 {
			t.Errorf("reflection on %s: %v, %v", name, reply, err)
		}
	}
}
