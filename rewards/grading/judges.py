"""Asking judges and reward models: only where it can count, and never twice for one request."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any
from weakref import WeakValueDictionary

from environments.common import jsondata
from environments.policies import model
from environments.policies.base import ContextFull, EpisodeSpec, Policy, PolicyError, PolicyUnusable
from environments.policies.classifier import Classifier
from environments.sandboxes.runtime import SandboxRuntime
from environments.storage.snapshots import SnapshotMissing, SnapshotStore, using_store
from environments.tasks import Task
from environments.trajectory import Step, Stop, Trajectory
from rewards.combine import ValueMatrix, missing_cells
from rewards.grader_spec import GraderSpec
from rewards.graders.judges.base import (
    JudgeGrader,
    JudgePrompt,
    ModelGrader,
    Passage,
    Shown,
    UnreadableVerdict,
    size_of,
)
from rewards.graders.judges.reward_model import ClassifierRequest, RewardModelGrader
from rewards.grading.measure import measurement_for_error
from rewards.measurement import GraderError, Measurement, Status, error_measurement, measured
from rewards.spec import Part, Reward

TRIES = 3
CONCURRENCY = 16
HOPELESS_AFTER = 20  # requests, of a judge that has not given one verdict

Address = tuple[str, str]
"""A connection's name, and a model's."""
ModelRequest = JudgePrompt | ClassifierRequest
_Reply = dict[str, Any]
"""A `Step` as JSON data. A reward model's has its scores as the content."""
_Answered = dict[str, tuple[str, _Reply]]
"""By cache key: an exchange's digest, and its last reply."""

_SKIPPED = Measurement(Status.SKIPPED, None, "Not judged: a gate or its condition did not pass.")
_NO_RIVAL = measured(0.5, "No other attempt differs from it.")


def address_of(spec: GraderSpec) -> Address:
    return ModelGrader.address_in(spec.settings)


def max_calls(spec: GraderSpec, rollouts: int, groups: int) -> int:
    """Without retries. `groups` counts those with more than one rollout."""
    all_requests = groups if spec.reads_group else rollouts
    return all_requests * (2 if spec.settings.get("both_orders") else 1)


class _RequestTooLong(Exception):
    """The provider says that a request is too long for the model's context."""


@dataclass(frozen=True)
class _Call:
    """One request, with the ways to send it and to read its reply."""

    grader: ModelGrader
    request: ModelRequest
    attempts: int
    send: Callable[[list[_Reply]], Awaitable[list[Measurement]]]  # it adds each reply to the list
    read: Callable[[_Reply], list[Measurement]]


@dataclass(frozen=True)
class JudgeRequests:
    """What one judge is to be asked about one rollout, or one group."""

    judge: JudgeGrader
    task: Task
    system: str
    shown: list[Shown | Measurement]  # for each rollout; a measurement where there is no asking
    too_long: int = 0  # how many of those are failures for their length

    @property
    def attempts(self) -> list[Shown]:
        return [each for each in self.shown if not isinstance(each, Measurement)]

    @cached_property
    def requests(self) -> list[tuple[JudgePrompt, list[Shown]]]:
        orders = self.judge.orders(self.attempts) if self.attempts else []
        return [(self.judge.request(self.task, self.system, order), order) for order in orders]

    @property
    def size(self) -> int:
        setting = self.judge.setting(self.task, self.system)
        return size_of(setting) + sum(map(size_of, set(self.attempts)))

    def without_longest(self, cause: str) -> "JudgeRequests":
        """The longest attempt fails, so that padding can neither hide a fault nor cost a rival."""
        longest = max(map(size_of, self.attempts))
        failure = Measurement(Status.FAILED, None, cause)
        shown = [
            failure if not isinstance(each, Measurement) and size_of(each) == longest else each
            for each in self.shown
        ]
        failed = sum(each is failure for each in shown)
        return replace(self, shown=shown, too_long=self.too_long + failed)


def prepare(
    spec: GraderSpec, task: Task, trajectories: Sequence[Trajectory], store: SnapshotStore
) -> JudgeRequests:
    """May raise `GraderError` or `PolicyFault`, which then goes for them all."""
    judge = spec.for_task(task)
    assert isinstance(judge, JudgeGrader)
    judge.check(task)

    def opening(trajectory: Trajectory) -> Shown:
        is_own = judge.sees_task and trajectory.prompt not in ("", task.prompt_text)
        return (Passage("user", None, trajectory.prompt),) if is_own else ()

    def show(trajectory: Trajectory) -> Shown | Measurement:
        try:
            return opening(trajectory) + judge.shown(trajectory, store)
        except Exception as error:  # one rollout's trouble is not its group's
            return measurement_for_error(spec, error)

    system = trajectories[0].system
    judge.check_room(judge.setting(task, system) + max(map(opening, trajectories), key=size_of))
    judge_requests = JudgeRequests(
        judge, task, system, [show(trajectory) for trajectory in trajectories]
    )
    while judge.if_longer == "failed" and judge_requests.size > judge.max_chars:
        judge_requests = judge_requests.without_longest(judge.too_long(judge_requests.size))
    _ = judge_requests.requests  # here, off the event loop
    return judge_requests


def planned_requests(
    spec: GraderSpec, task: Task, trajectories: Sequence[Trajectory], store: SnapshotStore
) -> list[ModelRequest]:
    """What would be sent about one rollout or group. May raise `GraderError` or `PolicyFault`."""
    grader = spec.for_task(task)
    if isinstance(grader, RewardModelGrader):
        grader.check(task)
        return [grader.request(trajectory) for trajectory in trajectories]
    return [request for request, _ in prepare(spec, task, trajectories, store).requests]


def load_exchanges(measurement: Measurement, store: SnapshotStore) -> Iterator[dict[str, Any]]:
    """Each request behind a verdict, with the replies. May raise `SnapshotMissing`."""
    return (json.loads(store.get(digest)) for digest in measurement.details.get("exchanges", []))


class JudgeClient:
    """The judges of one piece of work. It belongs to one event loop."""

    def __init__(
        self,
        runtime: SandboxRuntime,
        endpoints: Mapping[Address, model.Endpoint],
        retry_config: model.RetryConfig | None = None,
        at_once: int = CONCURRENCY,
    ) -> None:
        self.runtime, self.endpoints, self.retry_config = runtime, endpoints, retry_config
        self.may_ask = True  # or else only cached verdicts are given, and the rest skipped
        self.uses_cache = True  # or else every request is sent, though an equal one was before
        self.limiter = model.RequestLimiter()  # for a limit that other clients share
        self.tokens = 0
        self.unusable = ""  # why no more is asked, such as a refused key
        self._failures: dict[Address, int | None] = {}  # None once it has given a verdict
        self._models: dict[tuple[Address, model.Sampling], Policy] = {}
        self._classifiers: dict[Address, Classifier] = {}
        self._refuse_temperature: set[Address] = set()
        self._request_locks = WeakValueDictionary[str, asyncio.Lock]()
        self._slots = asyncio.Semaphore(at_once)

    @property
    def _clients(self) -> list[Policy | Classifier]:
        return [*self._models.values(), *self._classifiers.values()]

    @property
    def status_message(self) -> str:
        status_message = max((each.status_message for each in self._clients), default="")
        return status_message and f"The judge: {status_message}"

    async def close(self) -> None:
        for each in self._clients:
            await each.close()

    async def complete(
        self,
        reward: Reward,
        task: Task,
        trajectories: Sequence[Trajectory],
        rows: Sequence[dict[str, Measurement]],
        only: Callable[[GraderSpec], bool] = lambda _: True,
    ) -> None:
        """Add the judges' measurements to each rollout's others. The rollouts are one group."""
        # Parts with the same request share its reply, even where the cache is not used.
        answered: dict[tuple[int, ...], _Answered] = defaultdict(dict)
        for part in reward.judged_parts:
            spec = part.grader
            indexes = _rows_to_judge(reward, part, rows) if only(spec) else []
            if indexes and spec.reads_group:  # all of them again, or none
                indexes = _rows_to_judge(
                    reward, part, [{**row, spec.key: _SKIPPED} for row in rows]
                )
            sets = [indexes] if spec.reads_group and indexes else [[n] for n in indexes]
            asked = (
                self._measure(spec, task, [trajectories[n] for n in each], answered[tuple(each)])
                for each in sets
            )
            found = [each for results in await asyncio.gather(*asked) for each in results]
            for n, measurement in zip(indexes, found, strict=True):
                rows[n][spec.key] = measurement
        for row in rows:
            for key in {part.grader.key for part in reward.judged_parts if only(part.grader)}:
                if key not in row or row[key].status == Status.SKIPPED:
                    row[key] = _SKIPPED

    async def _measure(
        self, spec: GraderSpec, task: Task, trajectories: list[Trajectory], answered: _Answered
    ) -> list[Measurement]:
        try:
            if issubclass(spec.kind, RewardModelGrader):
                return await self._score(spec, task, trajectories[0], answered)
            judge_requests = await asyncio.to_thread(
                prepare, spec, task, trajectories, self.runtime.store
            )
            while True:
                try:
                    return await self._collect_verdicts(judge_requests, answered)
                except _RequestTooLong as refusal:
                    judge_requests = await self._without_longest_attempt(
                        judge_requests, str(refusal)
                    )
        except Exception as error:
            return [measurement_for_error(spec, error)] * len(trajectories)

    async def _collect_verdicts(
        self, judge_requests: JudgeRequests, answered: _Answered
    ) -> list[Measurement]:
        judge, attempts = judge_requests.judge, judge_requests.attempts
        answers = [
            dict(zip(order, await self._ask(judge, request, order, answered), strict=True))
            for request, order in judge_requests.requests
        ]
        answers = answers or [dict.fromkeys(attempts, _NO_RIVAL)]
        answers = [judge.settle(found, attempts, judge_requests.too_long) for found in answers]
        return [
            each if isinstance(each, Measurement) else _mean([found[each] for found in answers])
            for each in judge_requests.shown
        ]

    async def _without_longest_attempt(
        self, judge_requests: JudgeRequests, refusal: str
    ) -> JudgeRequests:
        """The attempts are at fault only if the task fits without them, which a request shows."""
        judge = judge_requests.judge
        if judge.if_longer == "unscored":
            raise GraderError(f"The request is too long for the judge. {refusal}")
        count = 2 if judge.reads_group else 1
        brief: list[Shown] = [(Passage("reply", 1, "." * n),) for n in range(1, count + 1)]
        request = judge.request(judge_requests.task, judge_requests.system, brief)
        try:
            [found, *_] = await self._ask(judge, request, brief, {})
        except _RequestTooLong as error:
            cause = f"The task alone is too long for the judge. {error}"
            self._track_failures(judge, error_measurement(cause))
            raise GraderError(cause) from error
        if found.status != Status.OK:
            raise GraderError(found.explanation)
        return judge_requests.without_longest(f"The attempt is too long for the judge. {refusal}")

    async def _score(
        self, spec: GraderSpec, task: Task, trajectory: Trajectory, answered: _Answered
    ) -> list[Measurement]:
        """With a reward model. As with a judge, a short attempt shows whether the task fits."""
        grader = spec.for_task(task)
        assert isinstance(grader, RewardModelGrader)
        grader.check(task)
        request = await asyncio.to_thread(grader.request, trajectory)
        try:
            return await self._classify(grader, request, answered)
        except _RequestTooLong as error:
            refusal = f"is too long for the reward model. {error}"
        if grader.if_longer == "unscored":
            raise GraderError(f"The request {refusal}")
        brief = Trajectory(
            trajectory.system,
            trajectory.prompt,
            [Step(".")],
            prompt_messages=trajectory.prompt_messages,
        )
        try:
            [found] = await self._classify(grader, grader.request(brief), {})
        except _RequestTooLong:
            found = error_measurement(f"The task alone {refusal}")
            self._track_failures(grader, found)
        if found.status != Status.OK:
            raise GraderError(found.explanation)
        return [Measurement(Status.FAILED, None, f"The attempt {refusal}")]

    async def _classify(
        self, grader: RewardModelGrader, request: ClassifierRequest, answered: _Answered
    ) -> list[Measurement]:
        def read(reply: _Reply) -> list[Measurement]:
            try:
                return [grader.read(json.loads(reply["content"]))]
            except GraderError as error:
                return [error_measurement(str(error))]

        async def send(replies: list[_Reply]) -> list[Measurement]:
            if self.unusable:
                return [error_measurement(self.unusable)]
            try:
                found = await self._classifier(grader.address).classify(request.route, request.body)
            except (PolicyUnusable, PolicyError) as error:
                return [error_measurement(self._note_failure(grader, error))]
            except ContextFull as error:
                raise _RequestTooLong(str(error)) from error
            self.tokens += found.tokens or 0
            replies.append(Step(jsondata.dump(found.scores), input_tokens=found.tokens).plain())
            return read(replies[-1])

        return await self._cached_or_sent(_Call(grader, request, 1, send, read), answered)

    def _classifier(self, address: Address) -> Classifier:
        if address not in self._classifiers:
            retry_config = self.retry_config or model.RetryConfig()
            self._classifiers[address] = Classifier(self.endpoints[address], retry_config)
        return self._classifiers[address]

    def has_verdict(self, judge: ModelGrader, request: ModelRequest) -> bool:
        with suppress(OSError):
            return bool(self.runtime.verdicts.look(self._cache_key(judge, request)))
        return False

    def _cache_key(self, judge: ModelGrader, request: ModelRequest) -> str:
        """Where the verdict for this request is cached. It covers the server and the model."""
        if not (endpoint := self.endpoints.get(judge.address)):
            raise GraderError(f"No model connection is given for the {judge.called}.")
        name = jsondata.digest([endpoint.provider, endpoint.url, _request_fields(judge, request)])
        return f"{name[:2]}/{name[2:]}"

    def _load_cached(self, cache_key: str) -> tuple[str, _Reply]:
        """The exchange's digest and its last reply."""
        digest = (self.runtime.verdicts.read(cache_key) or b"").decode()
        return digest, json.loads(self.runtime.store.get(digest))["replies"][-1]

    def _store_exchange(self, exchange: dict[str, Any], cache_key: str) -> str:
        digest = self.runtime.store.put(jsondata.dump(exchange).encode())
        if cache_key:
            with using_store():
                self.runtime.verdicts.write(cache_key, digest.encode())
        return digest

    async def _ask(
        self, judge: JudgeGrader, request: JudgePrompt, order: list[Shown], answered: _Answered
    ) -> list[Measurement]:
        send = partial(self._until_readable, judge, request, order)
        read = partial(_read_verdict, judge, request, order)
        return await self._cached_or_sent(_Call(judge, request, len(order), send, read), answered)

    async def _cached_or_sent(self, call: _Call, answered: _Answered) -> list[Measurement]:
        grader, request = call.grader, call.request
        cache_key = self._cache_key(grader, request)
        async with self._request_locks.setdefault(cache_key, asyncio.Lock()):  # an equal one waits
            with suppress(OSError, SnapshotMissing, UnreadableVerdict):
                if self.uses_cache and cache_key not in answered:
                    answered[cache_key] = await asyncio.to_thread(self._load_cached, cache_key)
                if cache_key in answered:
                    digest, reply = answered[cache_key]
                    found = call.read(reply)
                    self._track_failures(grader, found[0])
                    return _with_exchange(found, digest, request)
            if not self.may_ask:
                return [_SKIPPED] * call.attempts
            replies: list[_Reply] = []
            async with self._slots, self.limiter.slot():
                found = await call.send(replies)
                self._track_failures(grader, found[0])
            if not replies:
                return found
            exchange = {**_request_fields(grader, request), "replies": replies}
            has_default = isinstance(grader, JudgeGrader) and grader.temperature is None
            if has_default and grader.address in self._refuse_temperature:
                del exchange["temperature"]
            is_reusable = found[0].status == Status.OK
            cache_as = cache_key if is_reusable and self.uses_cache else ""
            digest = await asyncio.to_thread(self._store_exchange, exchange, cache_as)
            if is_reusable:
                answered[cache_key] = digest, replies[-1]
        return _with_exchange(found, digest, request)

    async def _until_readable(
        self,
        judge: JudgeGrader,
        request: JudgePrompt,
        order: list[Shown],
        replies: list[_Reply],
    ) -> list[Measurement]:
        episode = EpisodeSpec(Task(id="judge", prompt=request.prompt))
        conversation, cause = request.conversation(), self.unusable
        try:
            while len(replies) < TRIES and not self.unusable:
                step = await self._reply(judge, episode, conversation)
                self.tokens += step.tokens
                replies.append(step.plain())
                try:
                    return _read_verdict(judge, request, order, replies[-1])
                except UnreadableVerdict as unreadable:
                    cause = f"The judge gave no readable verdict in {TRIES} tries. {unreadable}"
                    again = f'{unreadable} Give the JSON object, with "seal": "{request.seal}".'
                    conversation.steps.append(
                        Step(step.said_and_thought()[0].strip() or "…", user=again)
                    )
        except (PolicyUnusable, PolicyError) as error:
            cause = self._note_failure(judge, error)
        except ContextFull as error:
            if sum(len(step.content) for step in conversation.steps) < sum(map(size_of, order)):
                raise _RequestTooLong(str(error)) from error
            cause = f"The judge’s unreadable replies filled its context. {error}"
        return [Measurement(Status.ERROR, None, cause)] * len(order)

    async def _reply(
        self, judge: JudgeGrader, episode: EpisodeSpec, conversation: Trajectory
    ) -> Step:
        """Some models refuse any temperature. Unless the user set one, they are asked without."""
        if judge.temperature is not None or judge.address not in self._refuse_temperature:
            try:
                return await self._model(judge.address, judge.sampling).act(episode, conversation)
            except (PolicyUnusable, PolicyError) as error:
                if judge.temperature is not None or "temperature" not in str(error).lower():
                    raise
                self._refuse_temperature.add(judge.address)
        without = judge.sampling.model_copy(update={"temperature": None})
        return await self._model(judge.address, without).act(episode, conversation)

    def _model(self, address: Address, sampling: model.Sampling) -> Policy:
        if (address, sampling) not in self._models:
            endpoint = self.endpoints[address]
            self._models[address, sampling] = model.connect(endpoint, sampling, self.retry_config)
        return self._models[address, sampling]

    def _note_failure(self, grader: ModelGrader, error: PolicyUnusable | PolicyError) -> str:
        """The cause, in words. After a failure that will not pass, nothing more is asked."""
        if isinstance(error, PolicyError):
            return f"The {grader.called} did not answer. {error}"
        self.unusable = f"The {grader.called} cannot be used. {error}"
        return self.unusable

    def _track_failures(self, grader: ModelGrader, result: Measurement) -> None:
        address = grader.address
        failures = self._failures.get(address, 0)
        has_succeeded = failures is None or result.status == Status.OK
        self._failures[address] = failures = None if has_succeeded else (failures or 0) + 1
        if failures == HOPELESS_AFTER and not self.unusable:
            self.unusable = (
                f"The {grader.called}’s first {failures} requests all failed. {result.explanation}"
            )


def _request_fields(grader: ModelGrader, request: ModelRequest) -> dict[str, Any]:
    sampling = grader.sampling.plain() if isinstance(grader, JudgeGrader) else {}
    return {"model": grader.model, **sampling, **request.fields}


def _rows_to_judge(reward: Reward, part: Part, rows: Sequence[dict[str, Measurement]]) -> list[int]:
    due = missing_cells(reward, ValueMatrix.of(reward, rows))[:, reward.index(part.name)]
    return [place for place, is_due in enumerate(due) if is_due]


def _read_verdict(
    judge: JudgeGrader, request: JudgePrompt, order: list[Shown], reply: _Reply
) -> list[Measurement]:
    step = Step.from_plain(reply)
    if step.stop == Stop.TOKEN_LIMIT:
        raise UnreadableVerdict("The reply was cut off at the token limit.")
    return judge.read(request.verdict(step.content), order)


def _with_exchange(
    found: list[Measurement], exchange: str, request: ModelRequest
) -> list[Measurement]:
    left_out = request.cut if isinstance(request, JudgePrompt) else 0
    cut = f" The judge was not shown {left_out:,} characters." if left_out else ""
    return [
        replace(m, explanation=m.explanation + cut, details={**m.details, "exchanges": [exchange]})
        for m in found
    ]


def _mean(found: list[Measurement]) -> Measurement:
    kept = [digest for each in found for digest in each.details.get("exchanges", [])]
    if error := next((each for each in found if each.value is None), None):
        return replace(error, details={"exchanges": kept} if kept else {})
    return Measurement(
        Status.OK,
        sum(each.value or 0 for each in found) / len(found),
        " In reverse order: ".join(each.explanation for each in found),
        details={**found[0].details, "exchanges": kept} if kept else found[0].details,
    )
