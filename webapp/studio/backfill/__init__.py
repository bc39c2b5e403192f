"""Measuring stored rollouts with graders that their run did not have."""
