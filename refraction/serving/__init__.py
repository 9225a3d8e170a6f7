"""The gateway, the MCP proxy and the coding agents' hook. Their interface is their command."""
