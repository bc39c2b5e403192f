"""Where agents and users' code run: one shell protocol over several back ends."""
