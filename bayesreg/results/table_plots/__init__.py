"""What the plots of any table show. The drawing itself is in `bayesreg.report.plots`."""
