"""Calls that come as dicts or SDK objects."""
