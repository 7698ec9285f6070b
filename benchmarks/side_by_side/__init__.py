"""Run bayesreg and its fastest peers on the same data, check that they agree, and compare their costs."""
