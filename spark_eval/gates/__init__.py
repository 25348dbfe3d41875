"""Quality gates: their declaration, and their evaluation into verdicts."""
