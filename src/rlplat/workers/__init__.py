"""Supervised processes, the memory that they share, and the work that they are given."""
