"""Estimates whose standard errors were themselves estimated, so that their errors are Student's t."""
