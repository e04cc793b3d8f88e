"""Encoders, recurrent cores, heads and mixers."""
