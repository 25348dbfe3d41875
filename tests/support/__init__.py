"""Data generators, reference implementations and assertions that several test modules use."""
