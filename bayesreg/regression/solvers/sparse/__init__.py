"""The sampler for a regression with any terms, which works through a sparse Cholesky factor."""
