"""Aggregation of the rows of any `Source` into score histograms and additive sums.

`prepare` normalizes the rows. `planner` chooses between the `histogram` and `exact` paths, and `runner` executes that
choice. `rescan` answers later questions that the first scan cannot. No module here imports PySpark.
"""
