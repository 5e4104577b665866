# An app's nested log becomes five flat topics. A field that the record lacks is left out.
pipeline: log-split
kafka: {brokers: ["${KAFKA_BROKERS:-127.0.0.1:9092}"]}
redis: {url: "${REDIS_URL:-redis://127.0.0.1:6379/0}"}

sources:
  - {topic: ODS_BASE_LOG, format: json}

x-common: &common
  mid: row.common.mid
  user_id: row.common.uid
  province_id: row.common.ar
  channel: row.common.ch
  is_new: row.common.is_new
  model: row.common.md
  operate_system: row.common.os
  version_code: row.common.vc
  brand: row.common.ba
  ts: row.ts

x-page: &page
  <<: *common
  page_id: row.page.page_id
  last_page_id: row.page.last_page_id
  page_item: row.page.item
  page_item_type: row.page.item_type
  during_time: row.page.during_time
  sourceType: row.page.source_type

routes:
  - name: errors
    when: has(row.err) && row.err != null
    kafka: {topic: DWD_ERROR_LOG_TOPIC}

  - name: pages
    when: &is-page has(row.page) && row.page != null
    unless: [errors]
    select: *page
    kafka: {topic: DWD_PAGE_LOG_TOPIC}

  - name: displays
    when: *is-page
    unless: [errors]
    each: row.displays
    select:
      <<: *page
      display_type: item.display_type
      display_item: item.item
      display_item_type: item.item_type
      display_order: item.order
      display_pos_id: item.pos_id
    kafka: {topic: DWD_PAGE_DISPLAY_TOPIC}

  - name: actions
    when: *is-page
    unless: [errors]
    each: row.actions
    select:
      <<: *page
      action_id: item.action_id
      action_item: item.item
      action_item_type: item.item_type
      action_ts: item.ts
    kafka: {topic: DWD_PAGE_ACTION_TOPIC}

  - name: starts
    when: has(row.start) && row.start != null
    unless: [errors]
    select:
      <<: *common
      entry: row.start.entry
      open_ad_id: row.start.open_ad_id
      loading_time_ms: row.start.loading_time
      open_ad_ms: row.start.open_ad_ms
      open_ad_skip_ms: row.start.open_ad_skip_ms
    kafka: {topic: DWD_START_LOG_TOPIC}
