"""People, projects, roles, tokens and model connections."""
