"""What a few steps show of an environment, before a run depends on it."""
