"""The hook that a coding agent runs before each tool call. Each run is a new process, so it must start quickly."""
