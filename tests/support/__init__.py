"""Tiny tasks with known answers, and ways to run agents on them."""
