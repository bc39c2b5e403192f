"""Files that `rewardlab new` copies into a folder. They run in a sandbox, beside the real package.

Each has `describe(count, seed)`, which gives the tasks. `SETTINGS` is filled in for each copy.
"""
