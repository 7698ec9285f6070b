"""Rates, proportions and shares: counts under conjugate priors."""
