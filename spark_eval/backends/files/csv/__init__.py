"""The reader for CSV and other delimited text."""
