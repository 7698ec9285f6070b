"""The results of shares."""
