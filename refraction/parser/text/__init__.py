"""Calls in text. `scanner` cuts it into pieces, `layout` groups them, and `intent` says which were meant."""
