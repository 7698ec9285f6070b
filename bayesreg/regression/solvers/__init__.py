"""The routes from a regression's density to its posterior. `choose.solve` picks one."""
