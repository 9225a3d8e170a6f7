"""The one way to read a user's text, JSON or YAML file."""
