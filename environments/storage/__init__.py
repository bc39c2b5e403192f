"""Where workspaces and tool states are kept, and how two of them are compared."""
