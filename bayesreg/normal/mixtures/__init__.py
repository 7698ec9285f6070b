"""Normal means under flexible priors."""
