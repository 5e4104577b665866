package overview

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
)

type counts = map[Labels]uint64

// mergeTraffic adds up the current counts of the routers, and computes rates from their previous counts.
func mergeTraffic(previous, current []replicaResponse[*routerv1.GetStatsResponse]) Traffic {
	return Traffic{
		Sources: sumCounters(previous, current, (*routerv1.GetStatsResponse).GetSources, func(c *routerv1.SourceCount) Labels {
			return Labels{Topic: c.Topic}
		}),
		Outputs: sumCounters(previous, current, (*routerv1.GetStatsResponse).GetOutputs, func(c *routerv1.OutputCount) Labels {
			return Labels{Route: c.Route, Sink: c.Sink, Destination: c.Destination}
		}),
		Unrouted: sumCounters(previous, current, (*routerv1.GetStatsResponse).GetUnrouted, func(c *routerv1.UnroutedCount) Labels {
			return Labels{Topic: c.Topic, Table: c.Table}
		}),
		DeadLetters: sumCounters(previous, current, (*routerv1.GetStatsResponse).GetDeadLetters, func(c *routerv1.DeadLetterCount) Labels {
			return Labels{Route: c.Route, Reason: c.Reason}
		}),
		Controls: sumCounters(previous, current, (*routerv1.GetStatsResponse).GetControls, func(c *routerv1.ControlCount) Labels {
			return Labels{Reason: c.Kind}
		}),
	}
}

// sumCounters adds up one list of counts over all routers. It computes the rates for each router separately,
// so that a router that is added, removed or restarted causes no spike.
func sumCounters[C interface{ GetCount() uint64 }](
	previous, current []replicaResponse[*routerv1.GetStatsResponse], list func(*routerv1.GetStatsResponse) []C, labelsOf func(C) Labels,
) []Counter {
	countsOf := func(stats *routerv1.GetStatsResponse) counts {
		all := counts{}
		for _, c := range list(stats) {
			all[labelsOf(c)] += c.GetCount()
		}
		return all
	}
	totals := map[Labels]Counter{}
	for i, router := range current {
		sameProcess := func(other replicaResponse[*routerv1.GetStatsResponse]) bool {
			return proto.Equal(other.value.GetStarted(), router.value.GetStarted())
		}
		if router.err != nil || slices.ContainsFunc(current[:i], sameProcess) {
			continue // One process may respond at two addresses, and must be counted once.
		}
		var before counts
		var elapsed float64
		if j := slices.IndexFunc(previous, sameProcess); j >= 0 {
			before, elapsed = countsOf(previous[j].value), router.received.Sub(previous[j].received).Seconds()
		}
		for labels, count := range countsOf(router.value) {
			total := totals[labels]
			total.Labels, total.Count = labels, total.Count+count
			if elapsed > 0 && count > before[labels] {
				total.PerSecond += float64(count-before[labels]) / elapsed
			}
			totals[labels] = total
		}
	}
	all := slices.AppendSeq([]Counter{}, maps.Values(totals))
	slices.SortFunc(all, func(a, b Counter) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Table, b.Table), cmp.Compare(a.Route, b.Route),
			cmp.Compare(a.Sink, b.Sink), cmp.Compare(a.Destination, b.Destination), cmp.Compare(a.Reason, b.Reason))
	})
	return all
}
