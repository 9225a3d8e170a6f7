"""The stream events of the APIs that the gateway speaks."""
