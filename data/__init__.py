"""Example sequences, and the NESTFUL loaders under a short name for use from a checkout."""
