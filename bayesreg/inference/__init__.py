"""Mode finding, quadrature and sampling, for any log density."""
