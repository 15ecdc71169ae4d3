"""Tools that the gateway runs for the model, on the MCP servers that the operator lists."""
