"""Evaluation away from the agent loop: data sets and what is measured on them."""
