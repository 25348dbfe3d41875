"""Speed and memory, as ratios to baselines measured in the same run. Run with `make bench`."""
