"""Data only: calls, references, issues, edits, questions and the policy."""
