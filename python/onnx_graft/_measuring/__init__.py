"""Runs stages of a model for graft's C++ side, which cuts them out and uses the results."""
