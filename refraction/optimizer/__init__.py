"""Finds the cheapest repair: evidence gives candidates, candidates form a task, and an engine solves it.

Start at `proposal.propose`, `solving.solve` and `choosing.choices`. A valid call imports none of them.
"""
