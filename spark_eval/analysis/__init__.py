"""The state of an evaluation, its serialization and pooling, and the tables that are computed from histograms."""
