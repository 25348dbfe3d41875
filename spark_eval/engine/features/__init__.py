"""Feature sampling, discretization and SQL predicates, shared by `characteristics` and `weak_segments`."""
