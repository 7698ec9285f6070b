"""Numba loops over arrays. Nothing here imports bayesreg."""
