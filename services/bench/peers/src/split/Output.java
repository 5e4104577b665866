package split;

import org.apache.kafka.clients.producer.ProducerRecord;

/** A Kafka record, or a Redis row if topic is null. A null value deletes the row. Flink needs a POJO. */
public final class Output {
  public String topic;
  public byte[] key;
  public byte[] value;

  public Output() {}

  Output(String topic, byte[] key, byte[] value) {
    this.topic = topic;
    this.key = key;
    this.value = value;
  }

  public boolean forRedis() {
    return topic == null;
  }

  public ProducerRecord<byte[], byte[]> toRecord() {
    return new ProducerRecord<>(topic, key, value);
  }
}
