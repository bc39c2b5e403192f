"""OpenTelemetry spans with GenAI or OpenInference attributes, read as rollouts."""
