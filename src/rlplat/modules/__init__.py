"""One Lightning module a family: how it collects, and when it updates."""
