"""Solvers of a `Task`. Each finds the same least cost."""
