"""The join of predictions with labels that arrive later: one specification, implemented in Arrow and in Spark."""
