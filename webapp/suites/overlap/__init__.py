"""Near-duplicate prompts: across members, across splits, and against a benchmark."""
