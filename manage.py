#!/usr/bin/env python
"""The `rewardlab` command, from a checkout. It takes Django's commands too."""

from webapp.cli import main

if __name__ == "__main__":
    main()
