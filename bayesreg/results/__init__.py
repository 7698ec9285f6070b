"""Tables, results, decisions and checks, written once for every estimator."""
