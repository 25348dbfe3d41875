"""Writing and reading stored results. `docs/stored-results.md` describes the format."""
