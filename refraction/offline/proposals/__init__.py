"""Orderings and rules that separate the calls that succeeded in a log from those that failed."""
