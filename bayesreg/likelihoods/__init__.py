"""The algebra of each model, on arrays."""
