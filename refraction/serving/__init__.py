"""The servers: the gateway and the MCP proxy, and what they share. Their interface is their command."""
