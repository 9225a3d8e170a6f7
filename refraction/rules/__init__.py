"""A business's rules and checks, put to a call."""
