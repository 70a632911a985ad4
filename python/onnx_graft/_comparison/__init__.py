"""Measures how far models are from a reference, and how fast they run beside it."""
