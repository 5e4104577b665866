package chaos

import (
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// Routes lists the kinds of link, each with the links of all replicas.
func (r *Rig) Routes() [][]*Link {
	var routes [][]*Link
	for _, service := range testbed.Services {
		for _, l := range r.LinksOf(service+"-0", "") {
			routes = append(routes, r.LinksOf(service, l.To))
		}
	}
	return routes
}

func (r *Rig) linkFaults() []Fault {
	onLink := func(name string, harm func(*rand.Rand, *Link) (mend func())) Fault {
		return Fault{name, func(rng *rand.Rand) {
			l := busy(rng, Pick(rng, r.Routes()...))
			r.Note("on the link from %s", l)
			harm(rng, l)()
		}}
	}
	cut := onLink("link cut", func(rng *rand.Rand, l *Link) func() {
		defer Linger(rng, r.session)
		return l.Cut()
	})
	slow := onLink("link slow", func(rng *rand.Rand, l *Link) func() {
		defer time.Sleep(3 * time.Second)
		return l.Slow(Pick(rng, 100*time.Millisecond, 400*time.Millisecond, 1500*time.Millisecond))
	})
	silent := onLink("link silent", func(rng *rand.Rand, l *Link) func() {
		defer time.Sleep(Pick(rng, r.session+2*time.Second, 15*time.Second))
		return l.Silence()
	})
	// Twice each, as there are so many links.
	return []Fault{
		cut, cut, slow, slow, silent, silent,
		{"links flap", r.flap},
		{"reply to EndTxn lost", func(*rand.Rand) {
			trap := TrapReply(r.publishersToKafka(), r.transactional(kmsg.EndTxn, ""))
			trap.Wait(r.t).Sever()
			time.Sleep(10 * time.Millisecond)
			trap.Release()
		}},
		{"reply to EndTxn late", func(rng *rand.Rand) {
			trap := TrapReply(r.publishersToKafka(), r.transactional(kmsg.EndTxn, ""))
			trap.Wait(r.t)
			Linger(rng, r.session+2*time.Second)
			trap.Release()
		}},
		{"request of a transaction overtaken by its retry", func(rng *rand.Rand) {
			trap := TrapRequest(r.publishersToKafka(), r.transactional(Pick(rng, transactionSteps...), ""))
			trap.Wait(r.t).Sever()
			Linger(rng, time.Second)
			trap.Release()
		}},
		{"JoinGroup overtaken by its retry", r.lateJoin},
	}
}

// flap hangs up on links at random, faster than the pipeline recovers.
func (r *Rig) flap(rng *rand.Rand) {
	for range 30 {
		Pick(rng, r.Links...).Sever()
		Linger(rng, 150*time.Millisecond)
	}
}

func (r *Rig) lateJoin(rng *rand.Rand) {
	ingest := Pick(rng, r.Pipeline.Replicas(testbed.Ingest)...)
	r.Stop(ingest)
	trap := TrapRequest(r.LinksOf(ingest.Name, toKafka), KafkaRequest(kmsg.JoinGroup, r.Pipeline.Name))
	ingest.Start()
	trap.Wait(r.t).Sever()
	ingest.WaitForLog("assigned")
	trap.Release()
	time.Sleep(2 * time.Second) // For a heartbeat to learn of it.
}

// kafkaFaults move leaders only where there are replicas.
func (r *Rig) kafkaFaults() []Fault {
	kill := Fault{"kill broker", func(rng *rand.Rand) {
		node := r.nodes[r.importantNode(rng)-1]
		r.Note("killing %s", node.Name)
		node.Kill()
		r.outlastTimeouts()
		node.Start()
		node.WaitForLog(kafkaReady)
	}}
	if len(r.nodes) == 1 {
		return []Fault{kill, {"kill broker as a transaction ends", r.killAtEnd}}
	}
	leaders := Fault{"leaders move", func(*rand.Rand) { r.moveLeaders(r.Topics()...) }}
	coordinators := Fault{"coordinators move", func(*rand.Rand) { r.moveLeaders("__consumer_offsets", "__transaction_state") }}
	return []Fault{kill, kill, kill, leaders, leaders, coordinators, coordinators}
}

// killAtEnd aims at the few milliseconds between the coordinator's decision to commit and its markers.
func (r *Rig) killAtEnd(rng *rand.Rand) {
	trap := TrapRequest(r.publishersToKafka(), r.transactional(kmsg.EndTxn, ""))
	trap.Wait(r.t)
	trap.Release()
	Linger(rng, 4*time.Millisecond)
	r.nodes[0].Kill()
	Linger(rng, time.Second)
	r.nodes[0].Start()
	r.nodes[0].WaitForLog(kafkaReady)
}

// importantNode returns the id of the group's coordinator or of a transaction's.
func (r *Rig) importantNode(rng *rand.Rand) (id int32) {
	find, key := r.Admin.FindGroupCoordinators, r.Pipeline.Name
	if rng.IntN(2) == 0 {
		find, key = r.Admin.FindTxnCoordinators, r.transactionalID(r.Pipeline.Service(testbed.Ingest).Name)
	}
	testbed.Eventually(r.t, "a coordinator", func() error {
		found := find(r.t.Context(), key)[key]
		id = found.NodeID
		return found.Err
	})
	return id
}

// moveLeaders makes another replica the leader of every partition of the topics.
func (r *Rig) moveLeaders(topics ...string) {
	ctx := r.t.Context()
	var order kadm.AlterPartitionAssignmentsReq
	var partitions kadm.TopicsSet
	testbed.Eventually(r.t, "the replicas to be reordered", func() error {
		details, err := r.Admin.ListTopicsWithInternal(ctx, topics...)
		if err = errors.Join(err, details.Error()); err != nil {
			return err
		}
		partitions = details.TopicsSet()
		details.EachPartition(func(p kadm.PartitionDetail) {
			next := slices.Index(p.Replicas, p.Leader) + 1
			order.Assign(p.Topic, p.Partition, slices.Concat(p.Replicas[next:], p.Replicas[:next]))
		})
		answers, err := r.Admin.AlterPartitionAssignments(ctx, order)
		return errors.Join(err, answers.Error())
	})
	testbed.Eventually(r.t, "the leaders to move", func() error {
		if _, err := r.Admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, partitions); err != nil {
			return err
		}
		details, err := r.Admin.ListTopicsWithInternal(ctx, topics...)
		details.EachPartition(func(p kadm.PartitionDetail) {
			if p.Leader != order[p.Topic][p.Partition][0] {
				err = errors.New("a partition of " + p.Topic + " has its old leader")
			}
		})
		return err
	})
}
