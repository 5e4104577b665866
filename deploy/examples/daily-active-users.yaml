# Each device's first visit of a day becomes a document, with its user and
# province. It reads a topic of log-split.yaml and the keys of database-split.yaml.
# Install the index template first:
#
#   curl -X PUT http://127.0.0.1:9200/_index_template/gmall_dau_info \
#     -H 'Content-Type: application/json' -d @daily-active-users.index-template.json
pipeline: daily-active-users
kafka: {brokers: ["${KAFKA_BROKERS:-127.0.0.1:9092}"]}
redis: {url: "${REDIS_URL:-redis://127.0.0.1:6379/0}"}
opensearch: {url: "${OPENSEARCH_URL:-http://127.0.0.1:9200}"}

sources:
  - {topic: DWD_PAGE_LOG_TOPIC, format: json}

routes:
  - name: first-visits
    when: '!has(row.last_page_id) || row.last_page_id == null'
    first_seen: {key: "{row.mid}", time: row.ts, zone: Asia/Shanghai}
    lookup:
      user: "DIM:USER_INFO:{row.user_id}"
      province: "DIM:BASE_PROVINCE:{row.province_id}"
    add: # If a lookup finds no row, the fields that come from that row are left out.
      user_gender: user.gender
      user_age: age(user.?birthday, row.ts, "Asia/Shanghai")
      province_name: province.name
      province_iso_code: province.iso_code
      province_3166_2: province.iso_3166_2
      province_area_code: province.area_code
      dt: date
      hr: format_time(row.ts, "%H", "Asia/Shanghai")
    opensearch: {index: "gmall_dau_info_{date}", id: "{row.mid}"}
