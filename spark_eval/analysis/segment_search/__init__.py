"""The search behind `weak_segments`.

`candidates` enumerates the segments, `scan` aggregates the rows, `model_search` tests and selects one model's
segments, and `search` is the entry point.
"""
