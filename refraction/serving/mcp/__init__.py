"""A transparent proxy in front of an MCP server. Its interface is the `refraction mcp` command."""
