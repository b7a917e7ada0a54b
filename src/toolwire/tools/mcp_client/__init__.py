"""The MCP client that `toolwire.tools.mcp.mcp_tools` uses."""
