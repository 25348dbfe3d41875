# A credit validation pack, on the tables that `make demo` writes: the report and the workbook that a committee gets.
#   spark-eval evaluate --config conf/validation.yaml
name: Retail scorecard validation
input: {path: demo-output/loans.parquet, where: "day >= '2026-12-05'"}
development: {path: demo-output/loans.parquet, where: "day < '2026-12-05'"}
label: status
positive: bad
score: points
lower_is_positive: true
characteristics: {features: [product, channel]}
analyses:
  # The rating scale, with each grade's stated probability of default.
  grades:
    edges: [660, 620, 580]
    names: [A, B, C, D]
    pds: [0.008, 0.025, 0.06, 0.17]
gates:
  - {name: Discrimination, metric: gini, min: 0.4, warn_min: 0.5}
  - {name: Gini against development, table: compare_samples, metric: gini_difference, min: -0.1, warn_min: -0.05}
  - {name: Jeffreys test, table: grades, metric: jeffreys_p_value, min: 0.01, warn_min: 0.05}
  - {name: Stability of the score, metric: psi, max: 0.25, warn_max: 0.1}
  - {name: Stability of a characteristic, table: characteristics, metric: psi, max: 0.25, warn_max: 0.1}
  - {name: Missing rows, metric: missing_share, max: 0.01}
report: demo-output/validation.html
export: demo-output/validation.xlsx
