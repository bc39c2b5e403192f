"""Rewards from Rewardlab, for TRL, Unsloth and verl. It needs only the standard library.

Set REWARDLAB_TOKEN to an editor's API token. REWARDLAB_URL replaces the address below, and
processes that have one REWARDLAB_RUN share a training of that name.

    import rewardlab_client as rewardlab

    trainer = GRPOTrainer(
        model,
        reward_funcs=rewardlab.reward,
        train_dataset=Dataset.from_list(rewardlab.tasks()),
        environment_factory=rewardlab.environment_factory,  # where the environment has tools
    )

For verl, name this file as the path of both the custom reward function and the reward manager,
RewardManager. verl goes on after an error, so first check the token and the training files:

    python rewardlab_client.py train.parquet
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import http.client
import importlib.metadata
import inspect
import json
import logging
import math
import os
import re
import socket
import sys
import threading
import time
import urllib.error
import urllib.request
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

PINNED: dict[str, Any] = {}

BATCH = 512  # attempts in a request, or a few more so that no group is split
PATIENCE = 600  # seconds for which a request is tried again
MEMBERS_AT_ONCE = 8  # of a suite, whose shares of a batch are scored side by side
BLANK_BATCHES = 3  # so many in a row without one score are an error
NEAR_LIMIT = 0.01  # text may take this much fewer tokens when it is encoded anew than it did
_JSON = "application/json"
_RETRIED = (408, 429, 500, 502, 503, 504)
_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "array": list}
_MARKER = re.compile(  # that opens or closes reasoning
    r"[<\[◁][\w/|:]{0,16}(?:think|thought|channel)[\w|:]{0,12}[>\]▷]", re.IGNORECASE
)
_NAMING: tuple[str, ...] = ("task", "digest")
_SPEAK: dict[str, Any] = {
    "name": "message_user",
    "description": "Say something to the user, and get their answer.",
    "parameters": {"properties": {"text": {"type": "string"}}, "required": ["text"]},
}

_log = logging.getLogger("rewardlab")
_lock = threading.RLock()


class RewardlabError(RuntimeError):
    """No reward could be had. It is raised since any number in its place would be trained on."""


class Refused(RewardlabError):
    """The server answered, and would answer the same again."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class _Sample(NamedTuple):
    """One of verl's, which waits to be sent with those of other threads."""

    attempt: dict[str, Any]
    trains: bool
    result: Future[dict[str, Any]]


class ApiClient:
    """Requests to a server's API. One that fails is tried again for `patience` seconds."""

    def __init__(self, url: str = "", token: str = "", patience: float = PATIENCE) -> None:
        self.url = (url or os.environ.get("REWARDLAB_URL", "")).strip().rstrip("/")
        if not self.url:
            raise RewardlabError("Give the server's address, or set REWARDLAB_URL.")
        if not self.url.lower().startswith(("http://", "https://")):
            raise RewardlabError(f"The address {self.url} should start with http:// or https://.")
        self._token, self.patience = token, patience

    def request(self, path: str, body: Any = None, content_type: str = _JSON) -> bytes:
        """A GET, or with `body` a POST. Each that we send can be repeated without harm."""
        if not (token := (self._token or os.environ.get("REWARDLAB_TOKEN", "")).strip()):
            raise RewardlabError("Set REWARDLAB_TOKEN. The Train tab makes a token.")
        is_encoded = body is None or isinstance(body, bytes)
        data = body if is_encoded else json.dumps(body, default=str).encode()
        asked = urllib.request.Request(f"{self.url}/api/v1/{path}", data)
        asked.add_header("Content-Type", content_type)
        asked.add_unredirected_header("Authorization", f"Bearer {token}")
        deadline, wait = math.inf, 0.25
        while True:
            try:
                with urllib.request.urlopen(asked, timeout=1900) as response:
                    return bytes(response.read())
            except urllib.error.HTTPError as error:
                cause = f"{error.code}: {_detail(error)}"
                if error.code not in _RETRIED:
                    raise Refused(f"{self.url} refused {path} with {cause}", error.code) from None
            except (OSError, http.client.HTTPException) as error:
                cause = str(getattr(error, "reason", "") or repr(error))
            deadline = min(deadline, time.monotonic() + self.patience)
            if time.monotonic() + wait > deadline:
                waited = f" in {self.patience:g} s" if self.patience else ""
                raise RewardlabError(f"{self.url} gave no answer{waited}. {cause}")
            _log.warning("Rewardlab at %s: %s. Trying again in %g s.", self.url, cause, wait)
            time.sleep(wait)
            wait = min(2 * wait, 30)

    def call(self, path: str, body: Any = None, content_type: str = _JSON) -> Any:
        answer = self.request(path, body, content_type)
        try:
            return json.loads(answer or "null")
        except ValueError:
            raise RewardlabError(f"{self.url} did not answer as Rewardlab does.") from None


class TaskRows(list[dict[str, Any]]):
    """The training split, as rows for a dataset. Call it with "held_out" to get that split."""

    def __init__(self, read: Callable[[str], list[dict[str, Any]]]) -> None:
        super().__init__(read("train"))
        self._read = read

    def __call__(self, split: str = "train") -> list[dict[str, Any]]:
        if split not in ("train", "held_out"):
            raise ValueError('The split is "train" or "held_out".')
        return self._read(split)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class RewardSource(ABC):
    """An environment's tasks and reward, as TRL and Unsloth take them. A subclass scores.

    `if_unscored`: "auto" gives None where TRL leaves such a rollout out, and raises where it
    would count it as 0; "group_mean" gives it its group's mean, and so no advantage; "raise"
    always raises.

    `end_tokens` are the ids that a whole completion ends in. By default they are the trainer's.
    With an empty list, no completion counts as cut off for lack of one.
    """

    _WITHOUT_EPISODES = (
        "This environment has tools or a user. Pass environment_factory to GRPOTrainer. "
        "AsyncGRPOTrainer is not supported, as it shows the reward no environments."
    )

    def __init__(self, if_unscored: str, end_tokens: Sequence[int] | None) -> None:
        if if_unscored not in ("auto", "group_mean", "raise"):
            raise ValueError('if_unscored is "auto", "group_mean" or "raise".')
        self.if_unscored, self._blanks = if_unscored, 0
        self.end_tokens = None if end_tokens is None else set(end_tokens)
        self.trainer: Any = None
        self._tokenizer: Any = None  # in a process that cannot see the trainer

    def __getstate__(self) -> dict[str, Any]:
        """For a trainer that scores in another process. Its tokenizer and end tokens go along."""
        state: dict[str, Any] = dict(vars(self), trainer=None)
        state.pop("tasks", None)
        state["_tokenizer"] = getattr(self.trainer, "processing_class", self._tokenizer)
        if self.end_tokens is None:
            state["end_tokens"] = _end_tokens(self.trainer) or None
        return state

    @abstractmethod
    def _read_facts(self) -> dict[str, Any]: ...

    @abstractmethod
    def _read_tasks(self, split: str) -> list[dict[str, Any]]: ...

    @abstractmethod
    def _score_rollouts(
        self, attempts: Sequence[dict[str, Any]], **terms: Any
    ) -> list[dict[str, Any]]:
        """A result for each, with its group and why it is unscored, if it is."""

    @functools.cached_property
    def facts(self) -> dict[str, Any]:
        """Its name, parts, ranks_groups, tools, has_user, max_turns and max_tokens."""
        return self._read_facts()

    @functools.cached_property
    def tasks(self) -> TaskRows:
        return TaskRows(self._read_tasks)

    @property
    def is_interactive(self) -> bool:
        return bool(self.facts["tools"] or self.facts["has_user"])

    def attach(self, trainer: Any) -> None:
        """For AsyncGRPOTrainer, which scores in a process that cannot see the trainer."""
        self.trainer = trainer

    def reward(self, completions: Sequence[Any], **columns: Any) -> list[float | None]:
        """The reward function. The dataset needs the `task` column of `tasks()`."""
        if "task" not in columns:
            raise RewardlabError("The dataset has no `task` column. Make it from tasks().")
        log_metric = columns.get("log_metric")
        trainer = self.trainer or getattr(log_metric, "__self__", None) or _calling_trainer()
        attempts = [self._attempt(c, n, columns, trainer) for n, c in enumerate(completions)]
        results = self._score_rollouts(attempts, **_terms(columns, trainer))
        for environment in columns.get("environments") or ():
            environment._episode = None
        if log_metric:
            scored = [each["parts"] for each in results if each["reward"] is not None]
            for name in self.facts["parts"]:
                values = [parts[name]["value"] for parts in scored]
                log_metric(f"rewardlab/{name}", _mean([v for v in values if v is not None]))
        return self._for_trl(results, trainer)

    def _attempt(
        self, completion: Any, index: int, columns: dict[str, Any], trainer: Any
    ) -> dict[str, Any]:
        attempt = {key: columns[key][index] for key in _NAMING if key in columns}
        attempt["completion"] = _sendable(completion)
        if columns.get("environments"):
            attempt["episode"] = columns["environments"][index]._to_score()
        elif self.is_interactive:
            raise RewardlabError(self._WITHOUT_EPISODES)
        if columns.get("completion_ids"):
            ids, ends = columns["completion_ids"][index], self._ends(trainer)
            if ends:
                attempt["truncated"] = bool(len(ids)) and int(ids[-1]) not in ends
            if "episode" not in attempt:  # else the tools' output is among them
                attempt["tokens"] = len(ids)
                tokenizer = getattr(trainer, "processing_class", self._tokenizer)
                attempt["completion"] = _with_markers(attempt["completion"], ids, tokenizer, ends)
        return attempt

    def _ends(self, trainer: Any) -> set[int]:
        if self.end_tokens is not None:
            return self.end_tokens
        if found := _end_tokens(trainer):
            return found
        raise RewardlabError(
            "The end tokens are unknown, so a completion that was cut off would be paid. "
            "Call attach(trainer) before training, or give the setting end_tokens=[...]."
        )

    def _for_trl(self, results: list[dict[str, Any]], trainer: Any = None) -> list[float | None]:
        rewards = [each["reward"] for each in results]
        unscored = [each for each in results if each["reward"] is None]
        self._blanks = self._blanks + 1 if unscored and len(unscored) == len(results) else 0
        if not unscored:
            return rewards
        cause = f"{len(unscored)} of {len(results)} rollouts are unscored. {unscored[0]['reason']}"
        if self.if_unscored == "raise" or self._blanks >= BLANK_BATCHES:
            raise RewardlabError(cause)
        if self.if_unscored == "auto" and _trl_counts_none_as_zero():
            advice = 'Use TRL 1.6 or later, or give the setting if_unscored="group_mean".'
            raise RewardlabError(f"{cause} This TRL would count them as 0. {advice}")
        _log.warning("Rewardlab: %s", cause)
        if self.if_unscored == "auto" and not _sums_with_other_rewards(trainer):
            return rewards
        scored = [each for each in results if each["reward"] is not None]
        means = {
            group: _mean([each["reward"] for each in scored if each["group"] == group])
            for group in {each["group"] for each in unscored}
        }
        if self.if_unscored == "auto":  # a group that gets one value throughout learns nothing
            means = {group: 0.0 if math.isnan(mean) else mean for group, mean in means.items()}
        if any(map(math.isnan, means.values())):
            raise RewardlabError(f"{cause} A whole group is among them, so it has no mean.")
        return [
            means[each["group"]] if each["reward"] is None else each["reward"] for each in results
        ]


def _with_pinned(url: str, settings: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The server's address and the settings. What the download pinned fills the gaps."""
    settings = {**PINNED, **settings}
    pinned_url = settings.pop("url", "")
    return url or os.environ.get("REWARDLAB_URL") or pinned_url, settings


def _name_and_key(name: str, run: str) -> dict[str, str]:
    """Processes that have the same key report to one training."""
    run = str(run or os.environ.get("REWARDLAB_RUN", ""))
    return {"name": name or run, "key": run or _launch_key()}


class Training(RewardSource, ApiClient):
    """One training against one version of an environment. It is made when it is first needed.

    `settings` go to Rewardlab: policy, keep_share, rollouts_per_step, seed, seed_count,
    max_error_share, idle_seconds, user_connection and user_model.
    """

    def __init__(
        self,
        name: str = "",
        *,
        url: str = "",
        token: str = "",
        run: str = "",
        if_unscored: str = "auto",
        patience: float = PATIENCE,
        end_tokens: Sequence[int] | None = None,
        **settings: Any,
    ) -> None:
        RewardSource.__init__(self, if_unscored, end_tokens)
        url, self.settings = _with_pinned(url, settings)
        if not (url and self.settings.get("environment") and self.settings.get("version")):
            raise RewardlabError("Download this file from an environment's Train tab.")
        ApiClient.__init__(self, url, token, patience)
        self.settings.update(_name_and_key(name, run))
        self._id = 0
        self._waiting: list[_Sample] = []
        self._sending = threading.Lock()
        self._classes: dict[bool, type] = {}

    def __getstate__(self) -> dict[str, Any]:
        return dict(super().__getstate__(), _waiting=[], _sending=None, _classes={})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _sending=threading.Lock())

    @property
    def _version(self) -> str:
        return "environments/{environment}/versions/{version}".format(**self.settings)

    def _read_facts(self) -> dict[str, Any]:
        return dict(self.call(f"{self._version}/train/"))

    @property
    def id(self) -> int:
        with _lock:
            if not self._id:
                found = self.call("trainings/", self.settings)
                self._id = found["id"]
                if "suite_run" not in self.settings:
                    print(f"Rewardlab: watch this training at {self.link}", flush=True)
                if found["step"] > 1 and "suite_run" not in self.settings:
                    _log.warning(
                        "Rewardlab: it goes on from step %(step)s of an earlier launch.", found
                    )
            return self._id

    @property
    def link(self) -> str:
        return f"{self.url}/trainings/{self.id}/"

    def _read_tasks(self, split: str) -> list[dict[str, Any]]:
        lines = self.request(f"{self._version}/train/{split}.jsonl").splitlines()
        return [json.loads(line) for line in lines]

    def finish(self) -> None:
        if self._id:
            self.call(f"trainings/{self._id}/finish/", {})

    def score(self, attempts: Sequence[dict[str, Any]], **terms: Any) -> list[dict[str, Any]]:
        """A result for each attempt, in order. `terms` are step, group_size and trains.

        Held-out tasks are refused unless `trains` is False.
        """
        return self._score_rollouts(attempts, **terms)

    def _score_rollouts(
        self, attempts: Sequence[dict[str, Any]], **terms: Any
    ) -> list[dict[str, Any]]:
        results = []
        for batch in batches(attempts):
            body = {"attempts": batch, "request_id": uuid.uuid4().hex, **terms}
            results += self.call(f"trainings/{self.id}/score/", body)["results"]
        return results

    def environment_factory(self, concurrent: bool = False) -> Any:
        """An environment for TRL. With `concurrent`, rollouts use their tools side by side."""
        if concurrent not in self._classes:
            specs = [*self.facts["tools"], *[_SPEAK] * self.facts["has_user"]]
            for name in (spec["name"] for spec in specs):
                if name in ("reset", "get_reward") or name.startswith("_"):
                    raise RewardlabError(f"TRL cannot offer a tool that is called {name!r}.")
            tools = {spec["name"]: _tool(spec, concurrent) for spec in specs}
            self._classes[concurrent] = type("RewardlabEnvironment", (_Environment,), tools)
        return self._classes[concurrent](self)

    def environment_factories(self, concurrent: bool = False) -> Any:
        """What TRL takes as `environment_factory`. None where there are no tools and no user."""
        return (
            functools.partial(self.environment_factory, concurrent) if self.is_interactive else None
        )

    # verl

    def check(self, *train_files: str) -> None:
        """Raise now for whatever would make verl's every call fail. It starts no training."""
        if obstacles := self.facts["obstacles"]:
            raise RewardlabError(" ".join(obstacles))
        self._check_single_replies()
        digests = {row["task"]: row["digest"] for row in self._read_tasks("train")}
        for path in train_files:
            _check_file(path, lambda row: digests.get(row.get("task")))

    def _check_single_replies(self) -> None:
        if self.facts["ranks_groups"]:
            raise RewardlabError("This reward ranks whole groups, and verl sends single samples.")
        if self.is_interactive:
            raise RewardlabError("This environment has tools or a user, and verl sends one reply.")

    def compute_score(
        self,
        solution_str: str,
        extra_info: dict[str, Any],
        group_size: int | None = None,
        **length: Any,
    ) -> dict[str, float]:
        """`length` may hold the reply's `tokens`, and whether it is `truncated`."""
        self._check_single_replies()
        if "task" not in (extra_info or {}):
            raise RewardlabError("extra_info has no `task`. Use train.parquet from the Train tab.")
        attempt = {key: extra_info[key] for key in _NAMING if key in extra_info}
        attempt.update(completion=solution_str, **length)
        trains = extra_info.get("split") != "held_out"  # only held_out.parquet says that
        result = self._together(_Sample(attempt, trains, Future()), group_size)
        if result["reward"] is None:
            raise RewardlabError(f"Task {result['task']} is unscored. {result['reason']}")
        parts = {f"part/{name}": part["contribution"] for name, part in result["parts"].items()}
        return {"score": result["reward"], "acc": float(bool(result["success"])), **parts}

    def _together(self, mine: _Sample, group_size: int | None) -> dict[str, Any]:
        """verl calls from many threads. Whichever has the turn sends what they all brought."""
        self._waiting.append(mine)
        with self._sending:
            if not mine.result.done():
                taken = [self._waiting.pop(0) for _ in range(len(self._waiting))]
                for trains in {sample.trains for sample in taken}:
                    alike = [sample for sample in taken if sample.trains == trains]
                    for start in range(0, len(alike), BATCH):  # a refusal then records none
                        self._send(alike[start : start + BATCH], group_size)
        return mine.result.result()

    def _send(self, samples: list[_Sample], group_size: int | None) -> None:
        attempts = [sample.attempt for sample in samples]
        try:
            results = self.score(attempts, group_size=group_size, trains=samples[0].trains)
        except BaseException as error:
            one_may_be_bad = isinstance(error, Refused) and error.status == 400 and len(samples) > 1
            for sample in samples:
                if one_may_be_bad:
                    self._send([sample], group_size)
                else:
                    sample.result.set_exception(error)
        else:
            for sample, result in zip(samples, results, strict=True):
                sample.result.set_result(result)


class SuiteTraining(RewardSource, ApiClient):
    """One training on a suite. A row's `environment` names the member that scores it.

    It takes what `Training` takes. The members stay at the versions that `as_of` pins.
    """

    def __init__(
        self,
        name: str = "",
        *,
        url: str = "",
        token: str = "",
        run: str = "",
        if_unscored: str = "auto",
        patience: float = PATIENCE,
        end_tokens: Sequence[int] | None = None,
        **settings: Any,
    ) -> None:
        RewardSource.__init__(self, if_unscored, end_tokens)
        url, self.settings = _with_pinned(url, settings)
        ApiClient.__init__(self, url, token, patience)
        self._suite = f"suites/{self.settings.pop('suite')}"
        self._own = {key: self.settings.pop(key) for key in ("version", "as_of")}
        self._own.update(_name_and_key(name, run))
        self._id, self._members = 0, dict[str, Training]()

    def _file(self, name: str = "") -> str:
        return "{}/versions/{version}/train/{}?as_of={as_of}".format(self._suite, name, **self._own)

    def _read_facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = dict(self.call(self._file()), parts=[])
        return dict(facts, members={str(each["environment"]): each for each in facts["members"]})

    def _read_tasks(self, split: str) -> list[dict[str, Any]]:
        return [
            json.loads(line) for line in self.request(self._file(f"{split}.jsonl")).splitlines()
        ]

    @property
    def is_interactive(self) -> bool:
        return bool(self.facts["is_interactive"])

    @property
    def id(self) -> int:
        with _lock:
            if not self._id:
                self._id = self.call(f"{self._suite}/trainings/", self._own)["id"]
                print(f"Rewardlab: watch this training at {self.link}", flush=True)
            return self._id

    @property
    def link(self) -> str:
        return f"{self.url}/suite-runs/{self.id}/"

    def finish(self) -> None:
        if self._id:
            self.call(f"suite-runs/{self._id}/finish/", {})

    def member(self, environment: Any) -> Training:
        """By a row's `environment`."""
        with _lock:
            if str(environment) not in self._members:
                if not (known := self.facts["members"].get(str(environment))):
                    raise RewardlabError(
                        f"A row’s `environment` is {environment!r}, which is no member of this "
                        "suite. Make the dataset from tasks()."
                    )
                settings = {**self.settings, **{k: known[k] for k in ("environment", "version")}}
                if per_step := settings.get("rollouts_per_step"):
                    settings["rollouts_per_step"] = max(1, round(per_step * known["share"]))
                made = Training(url=self.url, token=self._token, patience=self.patience, **settings)
                made.settings = {
                    k: v for k, v in made.settings.items() if k not in ("suite", "as_of")
                }
                made.end_tokens = self.end_tokens
                self._members[str(environment)] = made
            return self._members[str(environment)]

    def _joined(self, environment: Any) -> Training:
        member = self.member(environment)
        member.settings["suite_run"] = self.id
        return member

    def _attempt(
        self, completion: Any, index: int, columns: dict[str, Any], trainer: Any
    ) -> dict[str, Any]:
        environment = columns["environment"][index] if "environment" in columns else None
        member = self.member(environment)
        member.end_tokens, member._tokenizer = self.end_tokens, self._tokenizer
        own = columns if member.is_interactive else {**columns, "environments": None}
        return {**member._attempt(completion, index, own, trainer), "environment": environment}

    def score(self, attempts: Sequence[dict[str, Any]], **terms: Any) -> list[dict[str, Any]]:
        """As `Training.score`. Each attempt also has its row's `environment`."""
        return self._score_rollouts(attempts, **terms)

    def _score_rollouts(
        self, attempts: Sequence[dict[str, Any]], **terms: Any
    ) -> list[dict[str, Any]]:
        places: dict[Training, list[int]] = {}
        for place, attempt in enumerate(attempts):
            places.setdefault(self._joined(attempt.get("environment")), []).append(place)

        def score(member: Training) -> list[dict[str, Any]]:
            own = (
                {k: v for k, v in attempts[n].items() if k != "environment"} for n in places[member]
            )
            try:
                return member._score_rollouts(list(own), **terms)
            except RewardlabError as error:
                name = self.facts["members"][str(member.settings["environment"])]["name"]
                error.args = (f"{name}: {error}",)
                raise

        results = {}
        with ThreadPoolExecutor(MEMBERS_AT_ONCE) as threads:
            for member, scored in zip(places, threads.map(score, places), strict=True):
                for place, result in zip(places[member], scored, strict=True):
                    group = f"{member.settings['environment']}/{result['group']}"
                    results[place] = {**result, "group": group}
        return [results[place] for place in range(len(attempts))]

    def environment_factory(self, concurrent: bool = False) -> Any:
        raise RewardlabError("Give TRL environment_factory=configure().environment_factories().")

    def environment_factories(self, concurrent: bool = False) -> Any:
        """What TRL takes as `environment_factory`: one for each member, by its id."""
        if not self.is_interactive:
            return None
        members = self.facts["members"]
        return {
            key: self._joined(key).environment_factories(concurrent) or _NoTools for key in members
        }

    def check(self, *train_files: str) -> None:
        """Raise now for whatever would make verl's calls fail. It starts no training."""
        digests = {(row["environment"], row["task"]): row["digest"] for row in self.tasks}
        for environment in self.facts["members"]:
            self.member(environment).check()
        for path in train_files:
            _check_file(path, lambda row: digests.get((row.get("environment"), row.get("task"))))

    def compute_score(
        self,
        solution_str: str,
        extra_info: dict[str, Any],
        group_size: int | None = None,
        **length: Any,
    ) -> dict[str, float]:
        """Without the parts, since verl needs the same keys for every sample."""
        member = self._joined((extra_info or {}).get("environment"))
        result = member.compute_score(solution_str, extra_info, group_size, **length)
        return {key: result[key] for key in ("score", "acc")}


def _check_file(path: str, digest_of: Callable[[dict[str, Any]], str | None]) -> None:
    parquet = importlib.import_module("pyarrow.parquet")  # verl has it
    for row in parquet.read_table(path, columns=["extra_info"]).to_pylist():
        info = row["extra_info"]
        if not info.get("digest") or digest_of(info) != info["digest"]:
            raise RewardlabError(
                f"{path}: task {info.get('task')} is held out, or is not this version's. "
                "Train on the train.parquet that was downloaded with this client."
            )


class _NoTools:
    """For a member that has none, in a suite where another has."""

    def reset(self, **row: Any) -> None:
        pass


class _Environment:
    """TRL makes a tool of every public method, so ours are private."""

    def __init__(self, training: Training) -> None:
        self._training, self._episode = training, None
        self._number, self._is_over = 0, False
        self._failure: RewardlabError | None = None
        self._turn: asyncio.Lock | None = None

    def reset(self, **row: Any) -> str | None:
        """TRL adds what this returns to the prompt."""
        training = self._training
        if "task" not in row:
            raise RewardlabError("The dataset has no `task` column. Make it from tasks().")
        if self._episode:
            training.call(f"episodes/{self._episode}/close/", {})
        terms = {key: row[key] for key in _NAMING if key in row}
        terms.update(by_call=True, request_id=uuid.uuid4().hex)
        seen = training.call(f"trainings/{training.id}/episodes/", terms)
        self._episode, self._number = seen["episode"], 0
        self._is_over, self._failure = seen["done"], None
        return f"\n\n{seen['opening']}" if seen["opening"] else None

    def _use(self, name: str, arguments: dict[str, Any]) -> str:
        if self._failure or self._is_over:
            return "The episode is over."
        move: dict[str, Any] = {"message": _message([{"name": name, "arguments": arguments}])}
        if name == _SPEAK["name"] and self._training.facts["has_user"]:
            if list(arguments) != ["text"] or not isinstance(arguments["text"], str):
                raise TypeError("message_user takes one argument, the text.")
            move = {"say": arguments["text"]}
        try:
            body = {**move, "number": self._number + 1}
            seen = self._training.call(f"episodes/{self._episode}/step/", body)
        except RewardlabError as error:  # TRL would show it to the model, and go on
            self._failure = error
            raise
        self._number, self._is_over = seen["number"], seen["done"]
        return str(seen["text"] or "The episode is over.")

    def _to_score(self) -> int | None:
        if self._failure or not self._episode:
            raise self._failure or RewardlabError("An environment was not reset before its reward.")
        return self._episode


def _sendable(completion: Any) -> Any:
    if not isinstance(completion, list):
        return completion
    return [
        {**message, **_message(calls)} if (calls := message.get("tool_calls")) else message
        for message in completion
    ]


def _with_markers(completion: Any, ids: Sequence[int], tokenizer: Any, ends: set[int]) -> Any:
    """Some models mark their reasoning with special tokens, which trainers drop as they decode.

    The reasoning would then be graded as the answer, so such a completion is decoded anew.
    """
    text = completion
    if isinstance(completion, list) and len(completion) == 1:
        is_plain = {key for key, value in completion[0].items() if value} == {"role", "content"}
        text = completion[0]["content"] if is_plain else None
    if not isinstance(text, str) or not hasattr(tokenizer, "decode"):
        return completion
    written = [int(id_) for id_ in ids]
    while written and written[-1] in ends:
        written.pop()
    whole = tokenizer.decode(written, skip_special_tokens=False)
    has_lost_one = len(_MARKER.findall(whole)) > len(_MARKER.findall(text))
    return whole if has_lost_one else completion


def _message(calls: list[dict[str, Any]]) -> dict[str, Any]:
    """Arguments go as text, so that what a model wrote, such as NaN, cannot spoil the request."""

    def text(given: Any) -> str:
        return (
            given if isinstance(given, str) else json.dumps(given, ensure_ascii=False, default=str)
        )

    def plain(call: dict[str, Any]) -> dict[str, Any]:
        if "function" in call:
            return {**call, "function": plain(call["function"])}
        return {**call, "arguments": text(call.get("arguments", {}))}

    return {"role": "assistant", "tool_calls": list(map(plain, calls))}


def _tool(spec: dict[str, Any], concurrent: bool) -> Callable[..., Any]:
    """A method with the signature and docstring that transformers reads a tool's schema from."""
    name, schema = spec["name"], spec["parameters"]

    def use(self: _Environment, /, **arguments: Any) -> str:
        return self._use(name, arguments)

    async def use_in_turn(self: _Environment, /, **arguments: Any) -> str:
        self._turn = self._turn or asyncio.Lock()
        async with self._turn:
            return await asyncio.to_thread(self._use, name, arguments)

    parameters = [inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)]
    lines, method = [], use_in_turn if concurrent else use
    for key, field in schema.get("properties", {}).items():
        default = (
            inspect.Parameter.empty if key in schema.get("required", ()) else field.get("default")
        )
        options = {"default": default, "annotation": _annotation(field)}
        parameters.append(inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, **options))
        about = " ".join(field.get("description", "").split()) or f"The {key.replace('_', ' ')}."
        allowed = _not_null(field).get("enum")
        choices = f" (choices: {json.dumps(allowed)})" if allowed else ""
        lines.append(f"    {key}: {_without_headings(about)}{choices}")
    method.__name__ = method.__qualname__ = name
    summary = _without_headings(spec["description"] or name)
    method.__doc__ = "\n".join([summary, *["", "Args:"] * bool(lines), *lines])
    method.__annotations__ = {each.name: each.annotation for each in parameters[1:]}
    vars(method)["__signature__"] = inspect.Signature(parameters)
    return method


def _without_headings(text: str) -> str:
    """transformers ends a docstring's section at these words, wherever they stand."""
    return re.sub(r"(Args|Returns|Raises):", r"\1 -", text)


def _not_null(field: dict[str, Any]) -> dict[str, Any]:
    return next((each for each in field.get("anyOf", ()) if each.get("type") != "null"), field)


def _annotation(field: dict[str, Any]) -> Any:
    field = _not_null(field)
    kinds = {type(each) for each in field.get("enum", ()) if each is not None}
    if "type" not in field and len(kinds) == 1:
        return kinds.pop()
    if field.get("type") == "array" and field.get("items"):
        return list[_annotation(field["items"])]  # type: ignore[misc]
    return dict if field.get("type") == "object" else _TYPES.get(str(field.get("type")), str)


def _terms(columns: dict[str, Any], trainer: Any) -> dict[str, Any]:
    """A batch belongs to the update that it feeds, and an evaluation to the last one made."""
    trains = _trains(columns, trainer)
    size = getattr(trainer, "num_generations", None)
    size = size if trains else getattr(trainer, "num_generations_eval", size)
    state = columns.get("trainer_state") or getattr(trainer, "state", None)
    step = None if state is None else state.global_step + trains
    return {"step": step, "group_size": size, "trains": trains}


def _trains(columns: dict[str, Any], trainer: Any) -> bool:
    """Only what is known to be an evaluation may hold held-out tasks."""
    if columns.get("trains") is False:
        return False
    model = getattr(trainer, "model", None)
    if not hasattr(model, "for_training"):
        return bool(getattr(model, "training", True))
    # Unsloth's model is in training mode whenever rewards are asked for.
    if set(columns.get("split", ())) != {"held_out"}:
        return True
    dataset = getattr(trainer, "train_dataset", None)
    is_readable = isinstance(dataset, Sized) and "split" in getattr(dataset, "column_names", ())
    return is_readable and "held_out" in trainer.train_dataset["split"]


def _calling_trainer() -> Any:
    """For a TRL from before `log_metric`, which passes nothing that leads to its trainer."""
    frame = inspect.currentframe()
    while frame:
        caller = frame.f_locals.get("self")
        if hasattr(caller, "reward_funcs") and hasattr(caller, "model"):
            return caller
        frame = frame.f_back
    return None


def _end_tokens(trainer: Any) -> set[int]:
    """A completion that ends in none of them was cut off. Their place depends on the TRL."""
    holders = [trainer, *(getattr(trainer, n, None) for n in ("_tokenizer", "processing_class"))]
    names = ("eos_token_ids", "eos_token_id", "pad_token_id")
    found = [getattr(holder, name, None) for holder in holders for name in names]
    ids = (id_ for each in found for id_ in (each if isinstance(each, list) else [each]))
    return {id_ for id_ in ids if id_ is not None}


def _trl_counts_none_as_zero() -> bool:
    try:
        return tuple(map(int, importlib.metadata.version("trl").split(".")[:2])) < (1, 6)
    except importlib.metadata.PackageNotFoundError:
        return False


def _sums_with_other_rewards(trainer: Any) -> bool:
    """TRL leaves a rollout out only if every function gave None. Else None adds 0 to the sum."""
    centres_each = getattr(trainer, "multi_objective_aggregation", "") == "normalize_then_sum"
    return len(getattr(trainer, "reward_funcs", ())) > 1 and not centres_each


def batches(attempts: Sequence[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    batch: list[dict[str, Any]] = []
    for attempt in attempts:
        if len(batch) >= BATCH and attempt.get("task") != batch[-1].get("task"):
            yield batch
            batch = []
        batch.append(attempt)
    if batch:
        yield batch


def _launch_key() -> str:
    """The same for the processes that torchrun, accelerate or Ray started on this machine."""
    if os.environ.get("WORLD_SIZE", "1") == "1" and "RAY_JOB_ID" not in os.environ:
        return uuid.uuid4().hex
    began = ""
    with contextlib.suppress(OSError):  # a process id alone comes round again
        began = Path(f"/proc/{os.getppid()}/stat").read_text().rpartition(")")[2].split()[19]
    return f"{socket.gethostname()} {os.getppid()} {began} {os.environ.get('RAY_JOB_ID', '')}"


def _detail(error: urllib.error.HTTPError) -> str:
    try:
        with error:
            return str(json.loads(error.read())["detail"])
    except (OSError, ValueError, LookupError, TypeError, http.client.HTTPException):
        return str(error.reason)


def _mean(values: Sequence[float]) -> float:
    return sum(values) / len(values) if values else math.nan


_shared: list[Training | SuiteTraining] = []


def configure(name: str = "", **settings: Any) -> Training | SuiteTraining:
    """Choose the training that the functions below use. It takes what `Training` takes."""
    kind = SuiteTraining if "suite" in {**PINNED, **settings} else Training
    _shared[:] = [kind(name, **settings)]
    return _shared[0]


def _training(**settings: Any) -> Training | SuiteTraining:
    with _lock:
        return _shared[0] if _shared else configure(**settings)


def attach(trainer: Any) -> None:
    _training().attach(trainer)


def tasks(split: str = "train") -> list[dict[str, Any]]:
    """Rows for a dataset. The split "held_out" is for evaluation only."""
    return _training()._read_tasks(split)


class _Reward:
    """For TRL's and Unsloth's `reward_funcs`.

    A plain function would be pickled by name, and reach another process without its training.
    """

    __name__ = "reward"

    def __call__(self, completions: Sequence[Any], **columns: Any) -> list[float | None]:
        return _training().reward(completions, **columns)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (_training(), "reward")


reward = _Reward()


def environment_factory() -> Any:
    """For TRL's `environment_factory`. Pass `reward` too, which scores what was done in it."""
    return _training().environment_factory()


def compute_score(
    data_source: str,
    solution_str: str,
    ground_truth: str,
    extra_info: dict[str, Any],
    group_size: int | None = None,
    rollouts_per_step: int = 256,
    run: str = "",
    tokenizer: Any = None,
    max_response_length: int | None = None,
    pay_cut_off: bool = False,
    response_length: dict[str, Any] | None = None,
    **others: Any,
) -> dict[str, float]:
    """For verl. What follows `extra_info` comes from its `reward_kwargs`.

    verl tells us of no step, so give `rollouts_per_step`. `RewardManager` gives `response_length`.
    With verl's own manager, give the model's `tokenizer`, as a name or a path, and
    `max_response_length`, by which a reply that was cut off is known.
    """
    names = ("url", "policy", "keep_share", "seed", "max_error_share")
    own = {name: others[name] for name in names if name in others}
    training = _training(run=run, rollouts_per_step=rollouts_per_step, **own)
    length: dict[str, Any] = {}
    if response_length:
        length = response_length
    elif tokenizer and max_response_length:
        length = _length(solution_str, tokenizer, int(max_response_length))
    elif not pay_cut_off:
        raise RewardlabError(
            "A reply that was cut off would be paid. Use this file's RewardManager, as the Train "
            "tab shows, or accept that with pay_cut_off=True."
        )
    return training.compute_score(solution_str, extra_info, group_size, **length)


def _length(reply: str, tokenizer: Any, limit: int) -> dict[str, Any]:
    """verl gives only the decoded text, so it is encoded again."""
    with _lock:  # a tokenizer is not safe across threads
        if isinstance(tokenizer, str):
            tokenizer = _load_tokenizer(tokenizer)
        if _hides_reasoning(tokenizer):
            raise RewardlabError(
                "This model marks its reasoning with special tokens, which verl drops, so it would "
                "be graded as the answer. Use this file's RewardManager, as the Train tab shows."
            )
        tokens = len(tokenizer.encode(reply, add_special_tokens=False))
    return {"tokens": min(tokens, limit), "truncated": tokens >= int(limit * (1 - NEAR_LIMIT))}


def _hides_reasoning(tokenizer: Any) -> bool:
    """gpt-oss does not: the names of its channels stay, and Rewardlab knows them."""
    added = getattr(tokenizer, "added_tokens_decoder", {}).values()
    special = {token.content for token in added if token.special} - {"<|channel|>"}
    return any(map(_MARKER.fullmatch, special))


@functools.cache
def _load_tokenizer(name: str) -> Any:
    transformers = importlib.import_module("transformers")  # verl has it
    return transformers.AutoTokenizer.from_pretrained(name)


class _VerlManager:
    """In place of verl's naive reward manager, which gives the reward function no token ids.

    Only they show reasoning between special tokens, and whether a reply was cut off.
    """

    config: Any
    tokenizer: Any
    compute_score: Any

    async def run_single(self, data: Any) -> dict[str, Any]:
        result = await asyncio.to_thread(self._score, data[-1:][0])
        return {"reward_score": result["score"], "reward_extra_info": result}

    def _score(self, sample: Any) -> Any:
        padded, row = sample.batch["responses"].tolist(), sample.non_tensor_batch
        ids = padded[: sum(sample.batch["attention_mask"].tolist()[-len(padded) :])]
        text = self.tokenizer.decode(ids, skip_special_tokens=True)
        has_ended = bool(ids) and self._is_end_token(ids[-1])
        is_at_limit = len(ids) >= self.config.actor_rollout_ref.rollout.response_length
        return self.compute_score(
            data_source=row["data_source"],
            solution_str=_with_markers(text, ids[:-1] if has_ended else ids, self.tokenizer, set()),
            ground_truth=row["reward_model"]["ground_truth"],
            extra_info=row.get("extra_info", {}),
            response_length={"tokens": len(ids), "truncated": is_at_limit and not has_ended},
        )

    def _is_end_token(self, id_: int) -> bool:
        """A model may have several, of which its tokenizer names one."""
        is_special = not self.tokenizer.decode([id_], skip_special_tokens=True)
        return is_special and not _MARKER.search(self.tokenizer.decode([id_]))


def __getattr__(name: str) -> type:
    """`RewardManager` is made when verl asks for it, since nothing else here needs verl."""
    if name != "RewardManager":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    verl = importlib.import_module("verl.experimental.reward_loop.reward_manager.base")
    return type(name, (_VerlManager, verl.RewardManagerBase), {})


if __name__ == "__main__":
    try:
        configure().check(*sys.argv[1:])
    except (RewardlabError, OSError, ValueError) as problem:
        sys.exit(f"Rewardlab: {problem}")
    print("Rewardlab: ready to train.")
