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

// responses holds the responses of all services for one snapshot.
type responses struct {
	ingests                  []replicaResponse[*ingestv1.GetStatusResponse]
	routers, previousRouters []replicaResponse[*routerv1.GetStatsResponse]
	keepers, publishers      []replicaResponse[*healthv1.HealthCheckResponse]
	lag                      *keeperv1.GetLagResponse
	lagErr                   error
}

// merge builds a snapshot from the responses. It does no I/O.
func merge(cfg *config.Config, r responses) *Snapshot {
	s := &Snapshot{
		Pipeline: cfg.Name(), HasDeadLetters: r.lag.GetHasDeadLetters(), Partitions: mergePartitions(r), Routes: []string{}, Problems: []Problem{},
		Traffic: mergeTraffic(r.previousRouters, r.routers),
		Replicas: slices.Concat(listReplicas(config.Ingest, r.ingests), listReplicas(config.Router, r.routers),
			listReplicas(config.OffsetKeeper, r.keepers), listReplicas(config.Publisher, r.publishers)),
	}
	if since := r.lag.GetPausedSince(); since != nil {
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
	for _, ingest := range r.ingests {
		s.addProblem(config.Ingest, ingest.address, "", ingest.value.GetProblem())
		if halt := ingest.value.GetHalt(); halt != nil {
			s.Halt = &Halt{halt.Reason, halt.Detail, halt.Mend}
		}
	}
	for _, router := range r.routers {
		s.addRouter(router.address, router.value)
	}
	if r.lagErr != nil && !rpc.Unreachable(r.lagErr) { // An unreachable keeper is already listed in Replicas.
		s.addProblem(config.OffsetKeeper, cfg.Service(config.OffsetKeeper).Address, "", rpc.Message(r.lagErr))
	}
	s.State = s.computeState()
	return s
}

func listReplicas[T any](service string, results []replicaResponse[T]) []Replica {
	var all []Replica
	for _, r := range results {
		all = append(all, Replica{Service: service, Address: r.address, Error: rpc.Message(r.err)})
	}
	return all
}

// addProblem adds a problem with the text prefix+detail. It does nothing if detail is empty.
func (s *Snapshot) addProblem(service, address, prefix, detail string) {
	if detail != "" {
		s.Problems = append(s.Problems, Problem{service, address, prefix + detail})
	}
}

// addRouter adds the routes of one router, and the problems of its last reload.
func (s *Snapshot) addRouter(address string, stats *routerv1.GetStatsResponse) {
	for _, route := range stats.GetRoutes() {
		if !slices.Contains(s.Routes, route) {
			s.Routes = append(s.Routes, route)
		}
	}
	s.addProblem(config.Router, address, "the changed file was refused, and the old routes run on: ", stats.GetReload().GetError())
	s.addProblem(config.Router, address, "these changed settings need a restart: ", strings.Join(stats.GetReload().GetNeedsRestart(), ", "))
}

func (s *Snapshot) computeState() string {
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

// mergePartitions starts with the keeper's view of each partition. It then applies the status from the ingest
// that owns the partition, which is more recent.
func mergePartitions(r responses) []Partition {
	byName := map[mark.Partition]Partition{}
	for _, lag := range r.lag.GetPartitions() {
		byName[mark.PartitionOf(lag.Offsets)] = partitionFromKeeper(lag)
	}
	for _, ingest := range r.ingests {
		since := ingest.value.GetPausedSince()
		for _, status := range ingest.value.GetPartitions() {
			p := byName[mark.PartitionOf(status)]
			p.applyOwnerStatus(ingest.value.Instance, status)
			p.Drained = since != nil && proto.Equal(since, r.lag.GetPausedSince())
			byName[mark.PartitionOf(status)] = p
		}
	}
	all := make([]Partition, 0, len(byName))
	for _, name := range slices.SortedFunc(maps.Keys(byName), mark.Compare) {
		all = append(all, byName[name])
	}
	return all
}

func partitionFromKeeper(lag *keeperv1.PartitionLag) Partition {
	p := Partition{
		Topic: lag.Offsets.Topic, Partition: lag.Offsets.Partition, Offset: lag.Offsets.Offset,
		EndOffset: lag.EndOffset, LagRecords: lag.Records, LagSeconds: seconds(lag.Age),
	}
	// The positions of all sinks are committed together. So Redis is behind Kafka only after Redis has lost its
	// data, or after a seek.
	if redis, kafka := lag.Offsets.Sinks[mark.Redis], lag.Offsets.Sinks[mark.Kafka]; redis != nil && redis.Offset < kafka.GetOffset() {
		p.RebuildUntil = &kafka.Offset
	}
	return p
}

// applyOwnerStatus updates p with the status from the ingest that owns the partition.
func (p *Partition) applyOwnerStatus(instance string, status *ingestv1.PartitionStatus) {
	p.Topic, p.Partition, p.Owner = status.Topic, status.Partition, instance
	if p.EndOffset == nil {
		p.EndOffset = status.EndOffset
	}
	if r := status.MayRepeat; r != nil {
		p.MayRepeat = &OffsetRange{r.From, r.Until}
	}
	if halt := status.Halt; halt != nil {
		// The ingest's offset of a halted partition may not be the offset of any record, so the keeper's lag is
		// kept.
		p.Open, p.Halt = true, &Halt{halt.Reason, halt.Detail, halt.Mend}
		if p.Offset != nil && p.EndOffset != nil && *p.Offset > *p.EndOffset {
			p.LagRecords, p.LagSeconds = nil, nil // The offset is past the end. A lag of 0 would hide that new records are not read.
		}
	} else if status.Offset != nil {
		p.Open, p.Offset, p.LagRecords, p.LagSeconds = true, status.Offset, nil, seconds(status.Age)
		if status.EndOffset != nil {
			p.EndOffset = status.EndOffset
		}
		if p.EndOffset != nil {
			p.EndOffset = new(max(*p.EndOffset, *p.Offset)) // The end offset was read before the offset, so it may be lower.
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
