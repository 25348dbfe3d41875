"""Metric formulas and their error bounds: one module per family, vectorized over groups and independent of Spark.

A column `x_error_bound` bounds the absolute difference between `x` and its exact value. The error comes from the
unknown order of the rows inside a bin and, in pooled histograms, from overlapping bins. It is not sampling error.
"""
