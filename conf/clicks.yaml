# A click model whose labels arrive in a table of their own, on the tables that `make demo` writes:
#   spark-eval evaluate --config conf/clicks.yaml --date 2026-12-07
name: clicks
input:
  path: demo-output/impressions.parquet
  date_column: day
labels:
  path: demo-output/clicks.parquet
  keys: [impression_id]
  match_is_positive: true
  no_match: negative
  scored_at: day
  mature_after_days: 1
  as_of: "{date+1}"
label: clicked
score: p_click
cluster: user_id
by: [device]

gains: {depths: [0.001, 0.01, 0.05, 0.2, 1]}
group_auc: {group: user_id}
analyses:
  partial_auc: {max_fpr: 0.05}

gates:
  - {metric: auc, min: 0.7}
  - {metric: normalized_entropy, max: 0.97}
  - {metric: predicted_over_observed, min: 0.8, max: 1.25, level: warn}

output: demo-output/results
