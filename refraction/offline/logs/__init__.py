"""Logs to traces: lines, rows, conversations and audit rows."""
