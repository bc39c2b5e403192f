"""The forecast and the miner, on stored runs."""
