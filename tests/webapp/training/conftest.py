import pytest


class Trainer:
    """One training, through the API."""

    def __init__(self, api, environment, **settings):
        self.api = api
        self.id = api("post", "trainings/", {"environment": environment.pk, **settings}, 201)["id"]
        self.path = f"trainings/{self.id}/"

    def score(self, attempts, status=None, **terms):
        """An attempt may be a pair of task and completion."""
        plain = [a if isinstance(a, dict) else {"task": a[0], "completion": a[1]} for a in attempts]
        found = self.api("post", f"{self.path}score/", {"attempts": plain, **terms}, status)
        return found["detail"] if status else found["results"]

    def reset(self, task=1, status=None, **terms):
        return self.api("post", f"{self.path}episodes/", {"task": task, **terms}, status)

    def step(self, episode, status=None, **move):
        return self.api("post", f"episodes/{episode['episode']}/step/", move, status)

    def curves(self, **query):
        return self.api("get", self.path, query)

    def groups(self, **query):
        return self.api("get", f"{self.path}groups/", query)["results"]


@pytest.fixture
def train(api):
    return lambda environment, **settings: Trainer(api, environment, **settings)
