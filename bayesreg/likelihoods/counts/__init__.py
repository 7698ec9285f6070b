"""Conjugate models of counts: rates, proportions and shares."""
