package testbed

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/twmb/franz-go/pkg/kgo"
)

func values(records []*kgo.Record) (all []string) {
	for _, record := range records {
		all = append(all, string(record.Value))
	}
	return all
}

func TestReadSeesCommittedRecordsOnly(t *testing.T) {
	env := New(t)
	if got := env.Read(env.Name + "out"); got != nil {
		t.Errorf("a missing topic holds %q", values(got))
	}
	topic := env.CreateTopic("out", 2)
	env.ProduceValues(topic, "plain")
	producer := env.Client(kgo.TransactionalID(env.Name), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	for i, commit := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit, kgo.TryAbort} {
		check(t, producer.BeginTransaction())
		check(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Value: fmt.Append(nil, i)}).FirstErr())
		check(t, producer.EndTransaction(t.Context(), commit))
	}
	env.GrowTopic(topic, 3)
	env.Produce(&kgo.Record{Topic: topic, Partition: 2, Value: []byte("grown")}, &kgo.Record{Topic: topic, Value: []byte("after")})
	if got := values(env.Read(topic)); !slices.Equal(got, []string{"plain", "1", "after", "grown"}) {
		t.Errorf("got %q", got)
	}
}

func TestChildrenEndWithTheTestBinary(t *testing.T) {
	if os.Getenv("TESTBED_CRASH") != "" {
		child := getTestBinary(t).command("sleep", "600")
		child.Stdout = os.Stdout
		check(t, child.Start())
		fmt.Print("started")
		os.Exit(3)
	}
	cmd := exec.Command(os.Args[0], "-test.run", t.Name())
	cmd.Env = append(os.Environ(), "TESTBED_CRASH=1")
	output, input, err := os.Pipe()
	check(t, err)
	cmd.Stdout = input
	check(t, cmd.Start())
	check(t, input.Close())
	check(t, output.SetReadDeadline(time.Now().Add(Patience)))
	// The child also holds the pipe open, so reading ends only once the child has ended.
	if got, err := io.ReadAll(output); err != nil || string(got) != "started" {
		t.Errorf("got %q, %v", got, err)
	}
	_ = cmd.Wait()
}

func TestClusterSurvivesTheLossOfOneBroker(t *testing.T) {
	NeedReal(t)
	cluster := StartKafka(t, KafkaOptions{Brokers: 3, TransactionVersion: 1, Advertise: func(addr string) string {
		return strings.Replace(addr, "127.0.0.1", "localhost", 1)
	}})
	env := Connect(t, cluster.Brokers, StartRedis(t).URL())
	topic := env.CreateTopic("in", 1)
	env.ProduceValues(topic, "before")
	node := cluster.Nodes[0]
	node.Stop()
	env.ProduceValues(topic, "meanwhile")
	node.Start()
	node.WaitReady()
	if got := values(env.Read(topic)); !slices.Equal(got, []string{"before", "meanwhile"}) {
		t.Errorf("got %q", got)
	}
	if usage := node.Usage(); usage.CPU <= 0 {
		t.Errorf("usage is %+v", usage)
	}
}

func TestSentinelKnowsItsMaster(t *testing.T) {
	NeedReal(t)
	master := StartRedis(t)
	client := redis.NewSentinelClient(&redis.Options{Addr: StartSentinel(t, master).Addr})
	defer client.Close()
	if addr, err := client.GetMasterAddrByName(t.Context(), "shunt").Result(); strings.Join(addr, ":") != master.Addr {
		t.Errorf("got %q, %v", addr, err)
	}
}
