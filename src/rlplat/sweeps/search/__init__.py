"""Searches over settings, and their winners."""
