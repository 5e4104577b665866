package e2e

import (
	"hash/crc32"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// The transaction holds the source's only fact and the offset after it, so a wrong decision loses or repeats the fact.
func TestAHangingTransactionEndsOnceShuntHasTheACLs(t *testing.T) {
	testbed.NeedReal(t)
	t.Setenv("SHUNT_TEST_TRANSACTION_VERSION", "1")
	k := startSecuredKafka(t)
	for decision, end := range map[string]kgo.TransactionEndTry{"commit": kgo.TryCommit, "abort": kgo.TryAbort} {
		t.Run(decision, func(t *testing.T) {
			env := k.connect(t)
			setKafkaPassword(t, env, kadm.ScramSha256, rightSecret)
			grantKafka(t, env, documentedKafkaACLs(t)...)
			grantKafka(t, env, kafkaACL{"topic", "prefixed", "DWD_", "Read"}, kafkaACL{"topic", "prefixed", "shunt.shop.", "Read"},
				kafkaACL{"topic", "literal", "__consumer_offsets", "Read"})
			p := newOneRecordPipeline(t, env, kafkaLogin(k.certs.Settings(), "scram-sha-256", env.Name, rightSecret))
			leaveHanging(t, p, env.CreateTopic("DWD_USER", 1), end)
			p.start().expectHeld("The coordinator's decision was to " + decision)
			grantKafka(t, env, kafkaACL{"cluster", "literal", "kafka-cluster", "Alter"})
			p.expectDelivered()
			p.process.WaitForLog("partition=__consumer_offsets/0")
			if fact := env.Read(env.Name + "DWD_USER")[0]; (fact.Offset == 0) != bool(end) {
				t.Errorf("the fact is at offset %d", fact.Offset)
			}
		})
	}
}

// leaveHanging writes a fact and its mark in a transaction, without telling the coordinator of their
// partitions. Those partitions get no markers when the transaction ends, so the transaction hangs there.
func leaveHanging(t *testing.T, p *oneRecordPipeline, topic string, end kgo.TransactionEndTry) {
	ctx, env, id := t.Context(), p.env, kafkaconn.TransactionalID(p.Name, "gone")
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	_, err := env.Admin.AlterBrokerConfigs(ctx, []kadm.AlterConfig{{Name: "transaction.partition.verification.enable", Value: new("false")}})
	check(err)
	// Use old request versions. Later versions add their partitions to the transaction automatically.
	client := env.Client(kgo.TransactionalID(id), kgo.TransactionTimeout(testbed.Patience), kgo.MaxVersions(kversion.V3_7_0()))
	check(client.BeginTransaction())
	first, err := client.ProduceSync(ctx, &kgo.Record{Topic: env.CreateTopic("OTHER", 1), Value: []byte("x")}).First()
	check(err)
	testbed.Eventually(t, "the broker to take the fact", func() error {
		resp, err := (&kmsg.ProduceRequest{TransactionID: &id, Topics: []kmsg.ProduceRequestTopic{{
			Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: transactionalRecordBatch(first.ProducerID, first.ProducerEpoch)}},
		}}}).RequestWith(ctx, client.SeedBrokers()[0])
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
	})
	testbed.Eventually(t, "the broker to take the mark", func() error {
		resp, err := (&kmsg.TxnOffsetCommitRequest{
			TransactionalID: id, ProducerID: first.ProducerID, ProducerEpoch: first.ProducerEpoch, Group: p.Name, Generation: -1,
			Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: p.source, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{
				{Offset: 1, LeaderEpoch: -1, Metadata: new("shunt:1:1:1")},
			}}},
		}).RequestWith(ctx, client)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
	})
	check(client.EndTransaction(ctx, end))
}

func transactionalRecordBatch(producer int64, epoch int16) []byte {
	const transactional, lengthEnd, checksumEnd = 0x10, 12, 21
	record := kmsg.Record{Value: []byte(`{"id":1}`)}
	record.Length = int32(len(record.AppendTo(nil)) - 1)
	now := time.Now().UnixMilli()
	batch := kmsg.RecordBatch{
		Magic: 2, Attributes: transactional, FirstTimestamp: now, MaxTimestamp: now,
		ProducerID: producer, ProducerEpoch: epoch, NumRecords: 1, Records: record.AppendTo(nil),
	}
	raw := batch.AppendTo(nil)
	batch.Length, batch.CRC = int32(len(raw)-lengthEnd), int32(crc32.Checksum(raw[checksumEnd:], crc32.MakeTable(crc32.Castagnoli)))
	return batch.AppendTo(nil)
}
