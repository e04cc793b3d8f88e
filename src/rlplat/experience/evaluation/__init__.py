"""Whole episodes, played for a score."""
