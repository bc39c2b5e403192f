"""Chat messages and tool calls, as providers and other tools write them."""
