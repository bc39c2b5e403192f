"""The gateway stands between an agent and its model, and records what passes."""
