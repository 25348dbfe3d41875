# Two default models and a points score, on the tables that `make demo` writes:
#   spark-eval evaluate --config conf/credit.yaml --date 2026-12-07
name: credit
input:
  path: demo-output/loans.parquet
  date_column: day
label: status
positive: bad
negative: good
score: [champion, challenger, points]
lower_is_positive: [points]
by: [product, channel]

analyses:
  compare: {model: challenger, baseline: champion}
  calibration_summary: {}
  best_threshold: {method: profit, payoff: {tn: 120, fn: -2500}}
  test_auc: {reference: 0.76}

gates:
  - {metric: gini, min: 0.4}
  - {metric: auc, model: challenger, baseline: champion, min: -0.005}
  - {metric: auc, previous: 7, min: -0.05, level: warn}
  - {metric: auc, segments: each, min: 0.6, min_positives: 100, level: warn}
  - {metric: psi, previous: 1, max: 0.25}
  - {metric: rows, min: 1000}
  - {metric: missing_share, max: 0.01}

output: demo-output/results
