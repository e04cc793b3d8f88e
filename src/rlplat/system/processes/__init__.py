"""Supervised worker processes, and the memory that they share."""
