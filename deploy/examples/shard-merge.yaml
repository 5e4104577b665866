# Canal's changes from shop_00.user_00 to shop_99.user_99 become one topic and
# one set of Redis keys, without personal data. Set MASK_KEY to a long secret.
pipeline: shard-merge
kafka: {brokers: ["${KAFKA_BROKERS:-127.0.0.1:9092}"]}
redis: {url: "${REDIS_URL:-redis://127.0.0.1:6379/0}"}

sources:
  - {topic_pattern: 'canal-shop-\d+', format: canal}

routes:
  - name: users
    databases: ["shop_[0-9][0-9]"]
    tables: ["user_[0-9][0-9]"]
    when: row.deleted == 0
    add: {shard: 'database + "." + table'}
    drop: [password, deleted]
    mask:
      phone: {keep_last: 4}
      email: {hash_key: "${MASK_KEY}"}
    merge: true # Ids are unique across the shards.
    kafka: {topic: users}
    redis: {key: "DIM:USER:{pk}", ttl: 30d}
