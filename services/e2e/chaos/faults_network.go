package chaos

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// LinkGroups groups the links by their two ends, such as ingest to router. A group has one
// link for each replica of the sending service.
func (h *Harness) LinkGroups() [][]*Link {
	var groups [][]*Link
	for _, replica := range h.Pipeline.Processes() {
		if command, isFirst := strings.CutSuffix(replica.Name, "-0"); isFirst {
			for _, l := range h.LinksOf(replica.Name, "") {
				groups = append(groups, h.LinksOf(command, l.To))
			}
		}
	}
	return groups
}

func (h *Harness) linkFaults() []Fault {
	onLink := func(name string, apply func(*rand.Rand, *Link) (undo func())) Fault {
		return Fault{name, func(rng *rand.Rand) {
			l := pickBusyLink(rng, Pick(rng, h.LinkGroups()...))
			h.Logf("on the link from %s", l)
			apply(rng, l)()
		}}
	}
	cut := onLink("link cut", func(rng *rand.Rand, l *Link) func() {
		defer SleepUpTo(rng, h.session)
		return l.Cut()
	})
	slow := onLink("link slow", func(rng *rand.Rand, l *Link) func() {
		defer time.Sleep(3 * time.Second)
		return l.Slow(Pick(rng, 100*time.Millisecond, 400*time.Millisecond, 1500*time.Millisecond))
	})
	silent := onLink("link silent", func(rng *rand.Rand, l *Link) func() {
		defer time.Sleep(Pick(rng, h.session+2*time.Second, 15*time.Second))
		return l.Silence()
	})
	// These three faults are listed twice, because each picks only one of many links.
	return []Fault{
		cut, cut, slow, slow, silent, silent,
		{"links flap", h.flapLinks},
		{"reply to EndTxn lost", func(*rand.Rand) {
			hold := HoldReply(h.publishersToKafka(), h.matchTransactionStep(kmsg.EndTxn, ""))
			hold.Wait(h.t).Disconnect()
			time.Sleep(10 * time.Millisecond)
			hold.Release()
		}},
		{"reply to EndTxn late", func(rng *rand.Rand) {
			hold := HoldReply(h.publishersToKafka(), h.matchTransactionStep(kmsg.EndTxn, ""))
			hold.Wait(h.t)
			SleepUpTo(rng, h.session+2*time.Second)
			hold.Release()
		}},
		{"request of a transaction overtaken by its retry", func(rng *rand.Rand) {
			hold := HoldRequest(h.publishersToKafka(), h.matchTransactionStep(Pick(rng, h.transactionSteps...), ""))
			hold.Wait(h.t).Disconnect()
			SleepUpTo(rng, time.Second)
			hold.Release()
		}},
		{"JoinGroup overtaken by its retry", h.lateJoin},
	}
}

// flapLinks disconnects random links, faster than the pipeline recovers.
func (h *Harness) flapLinks(rng *rand.Rand) {
	for range 30 {
		Pick(rng, h.Links...).Disconnect()
		SleepUpTo(rng, 150*time.Millisecond)
	}
}

// lateJoin restarts an ingest, and delays its first JoinGroup until the ingest has joined through a retry.
func (h *Harness) lateJoin(rng *rand.Rand) {
	ingest := Pick(rng, h.Pipeline.Replicas(testbed.Ingest)...)
	h.Stop(ingest)
	hold := HoldRequest(h.LinksOf(ingest.Name, toKafka), MatchKafkaRequest(kmsg.JoinGroup, h.Pipeline.Name))
	ingest.Start()
	hold.Wait(h.t).Disconnect()
	ingest.WaitForLog("assigned")
	hold.Release()
	time.Sleep(2 * time.Second) // Let the ingest's next heartbeat notice the late JoinGroup.
}

// kafkaFaults returns the faults of brokers. The faults that move leaders need more than one broker.
func (h *Harness) kafkaFaults() []Fault {
	kill := Fault{"kill broker", func(rng *rand.Rand) {
		node := h.nodes[h.pickCoordinator(rng)-1]
		h.Logf("killing %s", node.Name)
		node.Kill()
		h.waitPastTimeouts()
		node.Start()
		node.WaitForLog(kafkaReady)
	}}
	if len(h.nodes) == 1 {
		return []Fault{kill, {"kill broker as a transaction ends", h.killBrokerAtEndTxn}}
	}
	leaders := Fault{"leaders move", func(*rand.Rand) { h.moveLeaders(h.Topics()...) }}
	coordinators := Fault{"coordinators move", func(*rand.Rand) { h.moveLeaders("__consumer_offsets", "__transaction_state") }}
	return []Fault{kill, kill, kill, leaders, leaders, coordinators, coordinators}
}

// killBrokerAtEndTxn tries to kill the broker in the few milliseconds after the coordinator
// decides to commit and before it writes the markers.
func (h *Harness) killBrokerAtEndTxn(rng *rand.Rand) {
	hold := HoldRequest(h.publishersToKafka(), h.matchTransactionStep(kmsg.EndTxn, ""))
	hold.Wait(h.t)
	hold.Release()
	SleepUpTo(rng, 4*time.Millisecond)
	h.nodes[0].Kill()
	SleepUpTo(rng, time.Second)
	h.nodes[0].Start()
	h.nodes[0].WaitForLog(kafkaReady)
}

// pickCoordinator returns the node id of either the group coordinator or a transaction coordinator.
func (h *Harness) pickCoordinator(rng *rand.Rand) (id int32) {
	find, key := h.Admin.FindGroupCoordinators, h.Pipeline.Name
	if rng.IntN(2) == 0 {
		find, key = h.Admin.FindTxnCoordinators, h.transactionalID(h.Pipeline.Service(testbed.Ingest).Name)
	}
	testbed.Eventually(h.t, "a coordinator", func() error {
		found := find(h.t.Context(), key)[key]
		id = found.NodeID
		return found.Err
	})
	return id
}

// moveLeaders makes another replica the leader of every partition of the topics.
func (h *Harness) moveLeaders(topics ...string) {
	ctx := h.t.Context()
	var order kadm.AlterPartitionAssignmentsReq
	var partitions kadm.TopicsSet
	testbed.Eventually(h.t, "the replicas to be reordered", func() error {
		details, err := h.Admin.ListTopicsWithInternal(ctx, topics...)
		if err = errors.Join(err, details.Error()); err != nil {
			return err
		}
		partitions = details.TopicsSet()
		details.EachPartition(func(p kadm.PartitionDetail) {
			next := slices.Index(p.Replicas, p.Leader) + 1
			order.Assign(p.Topic, p.Partition, slices.Concat(p.Replicas[next:], p.Replicas[:next]))
		})
		responses, err := h.Admin.AlterPartitionAssignments(ctx, order)
		return errors.Join(err, responses.Error())
	})
	testbed.Eventually(h.t, "the leaders to move", func() error {
		if _, err := h.Admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, partitions); err != nil {
			return err
		}
		details, err := h.Admin.ListTopicsWithInternal(ctx, topics...)
		details.EachPartition(func(p kadm.PartitionDetail) {
			if p.Leader != order[p.Topic][p.Partition][0] {
				err = errors.New("a partition of " + p.Topic + " has its old leader")
			}
		})
		return err
	})
}
