"""The fit of `BayesLogit`: its routes to the posterior, and its answers."""
