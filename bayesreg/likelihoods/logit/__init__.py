"""Logistic regression, with or without a random intercept."""
