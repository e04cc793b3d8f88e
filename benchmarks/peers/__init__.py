"""Runs another library on a workload: `python -m peers.NAME JOB.json`. See `timeline.py`."""
