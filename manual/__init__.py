"""Runs the manual's examples and makes its reference. `make docs` rewrites both, and tests check them."""
