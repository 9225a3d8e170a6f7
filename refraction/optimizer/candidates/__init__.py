"""Proposes the options of each decision, only where the check failed."""
