"""Tiny tasks with known answers, and ways to run agents on them."""

import gc

gc.set_threshold(100_000)  # Looking through the libraries' objects takes a tenth of the time.
