"""The exact path: a distributed sort of the scores, range-partitioned within large groups."""
