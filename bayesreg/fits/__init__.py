"""What each family of models answers once fitted: the subclasses of Results."""
