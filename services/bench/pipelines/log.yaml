# The benchmark fills in {source} and {prefix}, and adds the addresses.
sources:
  - {topic: "{source}", format: json}
routes:
  - name: errors
    when: has(row.err)
    kafka: {topic: "{prefix}DWD_ERROR_LOG_TOPIC"}
  - name: starts
    unless: [errors]
    when: has(row.start)
    select:
      <<: &common
        mid: row.common.mid
        is_new: row.common.is_new
        user_id: row.common.uid
        province_id: row.common.ar
        channel: row.common.ch
        model: row.common.md
        operate_system: row.common.os
        version_code: row.common.vc
        brand: row.common.ba
        ts: row.ts
      entry: row.start.entry
      open_ad_id: row.start.open_ad_id
      loading_time_ms: row.start.loading_time
      open_ad_ms: row.start.open_ad_ms
      open_ad_skip_ms: row.start.open_ad_skip_ms
    kafka: {topic: "{prefix}DWD_START_LOG_TOPIC"}
  - name: pages
    unless: [errors]
    when: has(row.page)
    select: &page
      <<: *common
      page_id: row.page.page_id
      last_page_id: row.page.last_page_id
      page_item: row.page.item
      page_item_type: row.page.item_type
      during_time: row.page.during_time
      sourceType: row.page.source_type
    kafka: {topic: "{prefix}DWD_PAGE_LOG_TOPIC"}
  - name: displays
    unless: [errors]
    when: has(row.page)
    each: row.displays
    select:
      <<: *page
      display_type: item.display_type
      display_item: item.item
      display_item_type: item.item_type
      display_order: item.order
      display_pos_id: item.pos_id
    kafka: {topic: "{prefix}DWD_PAGE_DISPLAY_TOPIC"}
  - name: actions
    unless: [errors]
    when: has(row.page)
    each: row.actions
    select:
      <<: *page
      action_id: item.action_id
      action_item: item.item
      action_item_type: item.item_type
      action_ts: item.ts
    kafka: {topic: "{prefix}DWD_PAGE_ACTION_TOPIC"}
