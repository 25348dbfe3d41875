"""The public calls that all tasks share, and the base class of their results."""
