"""Whole plans: goals, ordering rules, chains of producers, and the steps that a plan can do without."""
