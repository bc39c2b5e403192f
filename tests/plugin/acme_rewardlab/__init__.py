"""An example of a package that extends Rewardlab. docs/extending.md explains it."""
