"""Distributions behind the tables: families, mixtures, tabulated densities and draws."""
