"""Compares two models by running them on inputs that are made up to be valid for both."""
