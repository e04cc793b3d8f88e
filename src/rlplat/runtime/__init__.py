"""Collecting, replaying, updating, and the processes and memory they use."""
