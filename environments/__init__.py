"""Tasks, harnesses, policies and the episode loop. Plain Python: no Django here."""
