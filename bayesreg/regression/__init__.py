"""Regression, from its rows to its answers."""
