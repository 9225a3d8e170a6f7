"""Refraction's accuracy and speed, alone and beside its peers. `benchmarks/run.py` runs the parts."""
