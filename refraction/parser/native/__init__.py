"""Output calls and error replies in the input's own shape."""
