name: shop
profile: shop
models:
  shop:
    +engine: ReplicatedMergeTree
    +order_by: day
flags:
  send_anonymous_usage_stats: false
