"""Summaries and plots. All escaping of users' text happens here."""
