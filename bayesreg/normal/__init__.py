"""Normal measurements and estimates in groups: full and empirical Bayes."""
