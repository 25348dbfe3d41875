"""Task-independent charts, as plain Plotly specifications. The report and `result.plot` share them."""
