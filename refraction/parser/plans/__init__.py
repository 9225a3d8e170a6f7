"""Plans in any planner's notation: their steps, and the references between those."""
