"""Presentation of results: the HTML report, Plotly figures, exports and terminal text."""
