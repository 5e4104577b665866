# Side outputs: two users each get a topic with a shape of its own, and everyone else stays on the main stream.
pipeline: click-split
kafka: {brokers: ["${KAFKA_BROKERS:-127.0.0.1:9092}"]}
redis: {url: "${REDIS_URL:-redis://127.0.0.1:6379/0}"}

sources:
  - {topic: clicks, format: json}

routes:
  - name: mary
    when: row.user == "Mary"
    select: {user: row.user, url: row.url, at: timestamp(0) + duration(string(row.timestamp) + "ms")}
    kafka: {topic: clicks-mary, key: "{row.user}"}

  - name: bob
    when: row.user == "Bob"
    select: {user: row.user, page: 'row.url.split("?")[0]'}
    kafka: {topic: clicks-bob, key: "{row.user}"}

  - name: others
    unless: [mary, bob]
    kafka: {topic: clicks-main, key: "{row.user}"}
