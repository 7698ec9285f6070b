"""The peers' jobs. Each module is imported only in the environment that has its library."""
