"""Further scans of rows that were aggregated before, each of which verifies that the input is unchanged."""
