"""Literals in text, and a caller's objects, to plain JSON."""
