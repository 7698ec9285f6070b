"""Tools that measure bayesreg. README.md lists the commands."""
