"""The results of the two normal models."""
