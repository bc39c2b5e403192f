"""Review queues, for people and for a model that suggests labels."""
