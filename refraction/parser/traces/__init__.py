"""What is left of a text once its calls are read, searched for the ones that were not."""
