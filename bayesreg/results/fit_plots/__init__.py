"""The plots of a fit: those of its tables, with what only the model knows, and those of its data."""
