"""The results of rates and proportions."""
