"""The audit's search for cheats that no fixed probe tries. It begins in `searching.py`."""
