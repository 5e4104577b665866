package testbed

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.yaml.in/yaml/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
)

// The services, by the names of their commands.
const (
	Ingest    = "ingest"
	Router    = "router"
	Keeper    = "offset-keeper"
	Publisher = "publisher"
)

// Run is the command that runs all services in one process.
const Run = "run"

// Services lists all four.
var Services = []string{Ingest, Router, Keeper, Publisher}

// Pipeline is a pipeline file and the processes that run it.
type Pipeline struct {
	// Name is the name of the pipeline and of its consumer group.
	Name string
	// File is the pipeline file of each service's first replica.
	File string
	// OneProcess says that the pipeline comes from OneProcessPipeline.
	OneProcess bool

	env      *Env
	dir      string
	replicas map[string][]*Replica
}

// Replica is one instance of a service. In a OneProcessPipeline, the four services' replicas with the same index share a Process.
type Replica struct {
	*Process
	// Addr is the address of the replica's gRPC listener, and HTTP the address of its metrics listener.
	Addr, HTTP string
	// Overrides is YAML that overrides the pipeline file for this replica only, for example to
	// reach a peer through a proxy. Pipeline.Write applies the overrides.
	Overrides string

	// index counts the replicas of a service from 0.
	index int
}

// Pipeline writes a pipeline file for one replica of each service, and starts nothing. In text, {prefix} stands for
// Env.Name. The settings pipeline, kafka.brokers, redis.url and services are filled in where text leaves them out.
func (e *Env) Pipeline(text string) *Pipeline {
	e.t.Helper()
	return e.ReplicatedPipeline(1, text)
}

// ReplicatedPipeline is like Pipeline, but with n replicas of each service. Each replica
// gets the addresses of all others.
func (e *Env) ReplicatedPipeline(n int, text string) *Pipeline {
	e.t.Helper()
	return e.newPipeline(n, text, false)
}

// OneProcessPipeline is like ReplicatedPipeline, but has n processes of `shunt run`. Each process
// calls only its own services. Set Overrides on the replicas that Processes returns.
func (e *Env) OneProcessPipeline(n int, text string) *Pipeline {
	e.t.Helper()
	return e.newPipeline(n, text, true)
}

func (e *Env) newPipeline(n int, text string, oneProcess bool) *Pipeline {
	e.t.Helper()
	p := &Pipeline{OneProcess: oneProcess, env: e, dir: e.t.TempDir(), replicas: map[string][]*Replica{}}
	p.File = filepath.Join(p.dir, "shunt.yaml")
	for _, service := range Services {
		for i := range n {
			r, command := &Replica{Addr: FreeAddr(e.t), HTTP: FreeAddr(e.t), index: i}, service
			if oneProcess {
				command = Run
			}
			if oneProcess && service != Services[0] {
				r.Process = p.replicas[Services[0]][i].Process
			} else {
				r.Process = NewProcess(e.t, fmt.Sprint(command, "-", i), Binary(e.t), command, "-c", "")
			}
			p.replicas[service] = append(p.replicas[service], r)
		}
	}
	p.Write(text)
	return p
}

// Write replaces the pipeline's text, in the files of all replicas.
func (p *Pipeline) Write(text string) {
	p.env.t.Helper()
	var named struct{ Pipeline string }
	check(p.env.t, p.writeMerged(p.File, text, p.defaults(0)).Decode(&named))
	p.Name = named.Pipeline
	for _, r := range p.Processes() {
		r.Args[2] = p.File
		if r.index > 0 || r.Overrides != "" {
			r.Args[2] = filepath.Join(p.dir, r.Name+".yaml")
			p.writeMerged(r.Args[2], r.Overrides, text, p.defaults(r.index))
		}
	}
}

func (p *Pipeline) defaults(replica int) string {
	var text strings.Builder
	fmt.Fprintf(&text, "pipeline: %sshunt\nkafka: {brokers: [\"%s\"]}\nredis: {url: %q}\nservices:\n",
		p.env.Name, strings.Join(p.env.Brokers, `", "`), p.env.RedisURL)
	for _, service := range Services {
		var all []string
		for _, r := range p.replicas[service] {
			// Commands such as `shunt pause` must reach every ingest.
			if !p.OneProcess || r.index == replica || service == Ingest {
				all = append(all, r.Addr)
			}
		}
		r := p.replicas[service][replica]
		fmt.Fprintf(&text, "  %s: {listen: %q, http: %q, address: %q}\n",
			service, r.Addr, r.HTTP, strings.Join(all, ","))
	}
	return text.String()
}

// writeMerged merges YAML texts and writes the result to path. Where two texts have the same
// setting, the earlier text wins.
func (p *Pipeline) writeMerged(path string, texts ...string) *yaml.Node {
	t := p.env.t
	t.Helper()
	merged := &yaml.Node{Kind: yaml.MappingNode}
	for _, text := range texts {
		var document yaml.Node
		check(t, yaml.Unmarshal([]byte(strings.ReplaceAll(text, "{prefix}", p.env.Name)), &document))
		for _, mapping := range document.Content {
			addMissing(merged, mapping)
		}
	}
	out, err := yaml.Marshal(merged)
	check(t, err)
	// A running service must never read half a file.
	check(t, os.WriteFile(path+".new", out, 0o600))
	check(t, os.Rename(path+".new", path))
	return merged
}

// addMissing adds to a mapping, at any depth, the members of from that it lacks.
func addMissing(mapping, from *yaml.Node) {
	if mapping.Kind != yaml.MappingNode || from.Kind != yaml.MappingNode {
		return
	}
	members := map[string]*yaml.Node{}
	for i := 0; i < len(mapping.Content); i += 2 {
		members[mapping.Content[i].Value] = mapping.Content[i+1]
	}
	for i := 0; i < len(from.Content); i += 2 {
		if member := members[from.Content[i].Value]; member != nil {
			addMissing(member, from.Content[i+1])
		} else {
			mapping.Content = append(mapping.Content, from.Content[i:i+2]...)
		}
	}
}

// Service returns the first replica of a service.
func (p *Pipeline) Service(service string) *Replica { return p.replicas[service][0] }

// Replicas returns all replicas of the given services, or of all four.
func (p *Pipeline) Replicas(services ...string) []*Replica {
	if len(services) == 0 {
		services = Services
	}
	var all []*Replica
	for _, service := range services {
		all = append(all, p.replicas[service]...)
	}
	return all
}

// Processes returns one replica for each process.
func (p *Pipeline) Processes() []*Replica {
	if p.OneProcess {
		return p.Replicas(Services[0])
	}
	return p.Replicas()
}

// Start starts each process that isn't running.
func (p *Pipeline) Start() {
	p.env.t.Helper()
	for _, r := range p.Processes() {
		if !r.Running() {
			r.Start()
		}
	}
}

// StartInOneProcess starts `shunt run`, which runs all four services at the addresses of their first replicas.
func (p *Pipeline) StartInOneProcess() *Process {
	p.env.t.Helper()
	process := NewProcess(p.env.t, Run, Binary(p.env.t), Run, "-c", p.File)
	process.Start()
	return process
}

// RunShunt runs a shunt command with this pipeline's file, and waits for the command to end.
func (p *Pipeline) RunShunt(args ...string) Result {
	p.env.t.Helper()
	return RunShunt(p.env.t, append(args[:len(args):len(args)], "-c", p.File)...)
}

// OffsetsKey returns the default name of a topic's offsets hash.
func (p *Pipeline) OffsetsKey(topic string) string { return "offsets:" + topic + ":" + p.Name }

// WaitCaughtUp waits until the offsets hash shows that every sink has all records that the
// topics hold now. The pipeline must use the default group and the default name of the hash.
func (p *Pipeline) WaitCaughtUp(topics ...string) {
	t := p.env.t
	t.Helper()
	for _, topic := range topics {
		ends := p.env.EndOffsets(topic)
		if len(ends) == 0 {
			t.Fatalf("there is no topic %s to catch up with", topic)
		}
		Eventually(t, "the pipeline to reach the end of "+topic, func() error {
			stored, err := p.env.Redis.HGetAll(t.Context(), p.OffsetsKey(topic)).Result()
			if err != nil {
				return err
			}
			for partition, end := range ends {
				if offset, _ := strconv.ParseInt(stored[fmt.Sprint(partition)], 10, 64); offset < end {
					return fmt.Errorf("it is at %v of %v", stored, ends)
				}
			}
			return nil
		})
	}
}

// DeadLetters reads the pipeline's dead letters.
func (p *Pipeline) DeadLetters() []*kgo.Record {
	p.env.t.Helper()
	return p.env.Read("shunt." + p.Name + ".dead")
}

// Dial returns a connection without TLS to the replica. It waits until the replica responds
// to a health check, with any status.
func (r *Replica) Dial() *grpc.ClientConn {
	r.t.Helper()
	var conn *grpc.ClientConn
	Eventually(r.t, r.Name+" to answer", func() (err error) {
		// Use a new connection each time, because a connection that has failed waits long before it tries again.
		conn, err = grpc.NewClient(r.Addr, grpc.WithTransportCredentials(insecure.NewCredentials()))
		check(r.t, err)
		ctx, cancel := context.WithTimeout(r.t.Context(), Patience)
		defer cancel()
		if _, err = healthpb.NewHealthClient(conn).Check(ctx, &healthpb.HealthCheckRequest{}); err != nil {
			_ = conn.Close()
		}
		return err
	})
	r.t.Cleanup(func() { _ = conn.Close() })
	return conn
}
