"""What each kind of plot shows. The drawing itself is in `bayesreg.report.plots`."""
