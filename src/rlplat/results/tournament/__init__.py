"""Runs and bots, each against each. Workers import `matches`, so nothing is imported here."""
