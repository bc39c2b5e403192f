"""`connect`: the environments on a server."""

from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any

from rewardlab.attempts import as_rows
from rewardlab.client import PATIENCE, ApiClient, RewardlabError, SuiteTraining, Training, batches

PAGE_SIZE = 500


class RemoteEnvironment(Training):
    """One version of an environment. What `reward` scores is recorded as a training."""

    def __repr__(self) -> str:
        return f"<RemoteEnvironment {self._version} at {self.url}>"

    @property
    def name(self) -> str:
        return str(self.facts["name"])

    def score(self, attempts: Iterable[Mapping[str, Any]], **terms: Any) -> list[dict[str, Any]]:
        """The records that `rewardlab score` prints, one for each attempt, in order.

        It stores nothing. `terms` may hold a `seed`.
        """
        rows = as_rows(attempts)
        order = sorted(range(len(rows)), key=lambda index: str(rows[index].get("task")))
        if len(next(batches(rows), [])) == len(rows):
            order.sort()  # one request, whose errors then name the right attempt
        body = {"version": self.settings["version"], "seed": self.settings.get("seed", 0), **terms}
        path, results = f"environments/{self.settings['environment']}/score/", []
        for batch in batches([rows[index] for index in order]):  # so no group is split
            results += self.call(path, {**body, "attempts": batch})["results"]
        by_index = dict(zip(order, results, strict=True))
        return [by_index[index] for index in range(len(rows))]


class Server(ApiClient):
    """The project that a token belongs to."""

    def __repr__(self) -> str:
        return f"<Server {self.url}>"

    def environments(self) -> list[dict[str, Any]]:
        """The id, name, description and latest version of each that is not archived."""
        return self.list_all("environments/")

    def list_all(self, path: str) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = []
        for page in count(1):
            answer = self.call(f"{path}?page={page}&page_size={PAGE_SIZE}")
            found += answer["results"]
            if not answer["next"]:
                break
        return found

    def find(self, name: str | int) -> dict[str, Any]:
        """The environment with that name, or else with that id."""
        listed = self.environments()
        named = [each for each in listed if each["name"] == name]
        if len(named) > 1:
            ids = ", ".join(str(each["id"]) for each in named)
            raise RewardlabError(f"Several environments are called “{name}”. Give an id: {ids}.")
        if named:
            return named[0]
        if str(name).isdecimal():
            return dict(self.call(f"environments/{int(name)}/"))
        names = ", ".join(f"“{each['name']}”" for each in listed[:20]) or "none"
        raise RewardlabError(f"{self.url} has no environment “{name}”. It has: {names}.")

    def environment(
        self, name: str | int, /, version: int | None = None, **settings: Any
    ) -> RemoteEnvironment:
        """By its name or id. It stays at `version`, which by default is the latest.

        `settings` are those of the exported client's `configure`.
        """
        found = self.find(name)
        settings = {"patience": PATIENCE, **settings}
        pinned = {"environment": found["id"], "version": version or found["version"]}
        return RemoteEnvironment(url=self.url, token=self._token, **pinned, **settings)

    def suite(self, name: str | int, /, **settings: Any) -> SuiteTraining:
        """By its name or id. Its members stay at the versions that they have now."""
        listed = self.list_all("suites/")
        found = [each for each in listed if each["name"] == name]
        found = found or [each for each in listed if str(each["id"]) == str(name)]
        if len(found) != 1:
            names = ", ".join(f"“{each['name']}” ({each['id']})" for each in listed[:20]) or "none"
            raise RewardlabError(f"“{name}” names {len(found)} suites. {self.url} has: {names}.")
        pinned = {"suite": found[0]["id"], "version": found[0]["version"]}
        pinned["as_of"] = self.call("suites/{suite}/versions/{version}/train/".format(**pinned))[
            "as_of"
        ]
        return SuiteTraining(url=self.url, token=self._token, **pinned, **settings)


def connect(url: str = "", token: str = "") -> Server:
    """Check the address and the token, which by default are REWARDLAB_URL and REWARDLAB_TOKEN."""
    server = Server(url, token, patience=0)
    server.call("environments/?page_size=1")
    return server
