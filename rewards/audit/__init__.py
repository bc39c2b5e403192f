"""Trying to cheat a reward: scripted probes, their findings, and flags on real rollouts."""
