"""Job files, and running what they describe."""
