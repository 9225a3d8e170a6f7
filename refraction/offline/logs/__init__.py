"""Logs to traces. `importing.py` is the place to start reading."""
