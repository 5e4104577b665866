package overview

import (
	"maps"
	"slices"
	"strings"

	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	ingestv1 "github.com/shunt-cdc/shunt/gen/shunt/ingest/v1"
	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

// answers is all that a snapshot is made of.
type answers struct {
	ingests             []answer[*ingestv1.GetStatusResponse]
	routers, earlier    []answer[*routerv1.GetStatsResponse]
	keepers, publishers []answer[*healthv1.HealthCheckResponse]
	lag                 *keeperv1.GetLagResponse
	lagErr              error
}

// merge does no I/O.
func merge(cfg *config.Config, a answers) *Snapshot {
	s := &Snapshot{
		Pipeline: cfg.Name(), HasDeadLetters: a.lag.GetHasDeadLetters(), Partitions: partitions(a), Routes: []string{}, Problems: []Problem{},
		Traffic: traffic(a.earlier, a.routers),
		Replicas: slices.Concat(replicas(config.Ingest, a.ingests), replicas(config.Router, a.routers),
			replicas(config.OffsetKeeper, a.keepers), replicas(config.Publisher, a.publishers)),
	}
	if since := a.lag.GetPausedSince(); since != nil {
		s.PausedSince = new(since.AsTime())
	}
	for _, p := range s.Partitions {
		if p.LagRecords != nil {
			s.LagRecords += *p.LagRecords
		}
		if p.LagSeconds != nil {
			s.LagSeconds = max(s.LagSeconds, *p.LagSeconds)
		}
	}
	for _, ingest := range a.ingests {
		s.complain(config.Ingest, ingest.address, "", ingest.value.GetProblem())
		if halt := ingest.value.GetHalt(); halt != nil {
			s.Halt = &Halt{halt.Reason, halt.Detail, halt.Mend}
		}
	}
	for _, router := range a.routers {
		s.addRouter(router.address, router.value)
	}
	if a.lagErr != nil && !rpc.Unreachable(a.lagErr) { // That shows under Replicas.
		s.complain(config.OffsetKeeper, cfg.Service(config.OffsetKeeper).Address, "", rpc.Message(a.lagErr))
	}
	s.State = s.state()
	return s
}

func replicas[T any](service string, answers []answer[T]) []Replica {
	var all []Replica
	for _, a := range answers {
		all = append(all, Replica{Service: service, Address: a.address, Error: rpc.Message(a.err)})
	}
	return all
}

func (s *Snapshot) complain(service, address, prefix, detail string) {
	if detail != "" {
		s.Problems = append(s.Problems, Problem{service, address, prefix + detail})
	}
}

func (s *Snapshot) addRouter(address string, stats *routerv1.GetStatsResponse) {
	for _, route := range stats.GetRoutes() {
		if !slices.Contains(s.Routes, route) {
			s.Routes = append(s.Routes, route)
		}
	}
	s.complain(config.Router, address, "the changed file was refused, and the old routes run on: ", stats.GetReload().GetError())
	s.complain(config.Router, address, "these changed settings need a restart: ", strings.Join(stats.GetReload().GetNeedsRestart(), ", "))
}

func (s *Snapshot) state() string {
	some := func(is func(Partition) bool) bool { return slices.ContainsFunc(s.Partitions, is) }
	switch {
	case !slices.ContainsFunc(s.Replicas, func(r Replica) bool { return r.Service == config.Ingest && r.Error == "" }):
		return Stopped
	case s.Halt != nil, some(func(p Partition) bool { return p.Halt != nil }):
		return Halted
	case len(s.Problems) > 0, some(func(p Partition) bool { return !p.Open }), slices.ContainsFunc(s.Replicas, func(r Replica) bool { return r.Error != "" }):
		return Troubled
	case s.PausedSince != nil && some(func(p Partition) bool { return !p.Drained }):
		return Pausing
	case s.PausedSince != nil:
		return Paused
	case some(func(p Partition) bool { return p.RebuildUntil != nil }):
		return Rebuilding
	}
	return Running
}

// partitions starts from what the keeper has, and lays over it what an owner knows better.
func partitions(a answers) []Partition {
	byName := map[mark.Partition]Partition{}
	for _, lag := range a.lag.GetPartitions() {
		byName[mark.PartitionOf(lag.Offsets)] = fromKeeper(lag)
	}
	for _, ingest := range a.ingests {
		since := ingest.value.GetPausedSince()
		for _, status := range ingest.value.GetPartitions() {
			p := byName[mark.PartitionOf(status)]
			p.takeOwner(ingest.value.Instance, status)
			p.Drained = since != nil && proto.Equal(since, a.lag.GetPausedSince())
			byName[mark.PartitionOf(status)] = p
		}
	}
	all := make([]Partition, 0, len(byName))
	for _, name := range slices.SortedFunc(maps.Keys(byName), mark.Compare) {
		all = append(all, byName[name])
	}
	return all
}

func fromKeeper(lag *keeperv1.PartitionLag) Partition {
	p := Partition{
		Topic: lag.Offsets.Topic, Partition: lag.Offsets.Partition, Offset: lag.Offsets.Offset,
		EndOffset: lag.EndOffset, LagRecords: lag.Records, LagSeconds: seconds(lag.Age),
	}
	// Sinks are committed together, so Redis trails only after it lost its data, or a seek.
	if redis, kafka := lag.Offsets.Sinks[mark.Redis], lag.Offsets.Sinks[mark.Kafka]; redis != nil && redis.Offset < kafka.GetOffset() {
		p.RebuildUntil = &kafka.Offset
	}
	return p
}

func (p *Partition) takeOwner(instance string, status *ingestv1.PartitionStatus) {
	p.Topic, p.Partition, p.Owner = status.Topic, status.Partition, instance
	if p.EndOffset == nil {
		p.EndOffset = status.EndOffset
	}
	if r := status.MayRepeat; r != nil {
		p.MayRepeat = &OffsetRange{r.From, r.Until}
	}
	if halt := status.Halt; halt != nil {
		// Its offset may belong to no record, so only the keeper's lag is of use.
		p.Open, p.Halt = true, &Halt{halt.Reason, halt.Detail, halt.Mend}
		if p.Offset != nil && p.EndOffset != nil && *p.Offset > *p.EndOffset {
			p.LagRecords, p.LagSeconds = nil, nil // Records pile up, so 0 would mislead.
		}
	} else if status.Offset != nil {
		p.Open, p.Offset, p.LagRecords, p.LagSeconds = true, status.Offset, nil, seconds(status.Age)
		if status.EndOffset != nil {
			p.EndOffset = status.EndOffset
		}
		if p.EndOffset != nil {
			p.EndOffset = new(max(*p.EndOffset, *p.Offset)) // The end was read first.
			p.LagRecords = new(*p.EndOffset - *p.Offset)
		}
	}
}

func seconds(d *durationpb.Duration) *float64 {
	if d == nil {
		return nil
	}
	return new(d.AsDuration().Seconds())
}
