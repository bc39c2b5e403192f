"""Tells an agent's main conversation from its sub-agents, its side calls and its retries."""

from collections import defaultdict
from dataclasses import dataclass, field
from math import inf

from environments.formats.messages.normalize import Message
from environments.trajectory import Step


@dataclass(eq=False)
class StepNode:
    step: Step
    place: int  # among the steps, from 0
    parent: "StepNode | None"  # the step that its request went on from
    request: int  # a digest of the request's turns
    setup: int  # a digest of its system prompt and its tools
    answers: list[Message]  # the turns that its request had after the parent's reply
    began: float = 0
    ended: float = 0
    is_answered: bool = False  # a request went on from it, though that may have got no reply
    children: list["StepNode"] = field(default_factory=list)
    successor: "StepNode | None" = None  # the child that carries its conversation on

    @property
    def is_waiting(self) -> bool:
        return bool(self.step.tool_calls) and not self.is_answered


Thread = list[StepNode]


def mark(nodes: list[StepNode], is_cut_off: bool) -> Thread:
    """Set `discarded`, `thread` and `rewritten` on the steps. Gives the main conversation."""
    _mark_retries(nodes)
    chains = _chains([node for node in nodes if not node.step.discarded])
    if not chains:
        return []
    outer = [c for c in chains if not any(_encloses(other, c, is_cut_off) for other in chains)]
    joined = _joined(outer or chains)
    main = max(joined, key=lambda each: (_makes_calls(each), len(each), each[-1].place))
    in_joined = {node for thread in joined for node in thread}
    others = [thread for thread in joined if thread is not main]
    others += [chain for chain in chains if chain[0] not in in_joined]
    for number, thread in enumerate(sorted(others, key=lambda each: each[0].place), 1):
        for node in thread:
            node.step.thread = number
    used = {(node.request, node.setup): node.step for node in nodes if not node.step.discarded}
    for node in nodes:
        if node.step.discarded:
            node.step.thread = used[node.request, node.setup].thread
    return main


def _mark_retries(nodes: list[StepNode]) -> None:
    """A reply went unused if nothing came of it, and the agent went on with another one."""
    alike = defaultdict(list)
    for node in nodes:
        alike[node.request, node.setup].append(node)
    for same in alike.values():
        latest = max(each.place for node in same for each in (node, *node.children))
        is_any_answered = any(node.is_answered for node in same)
        for node in same:
            has_effect = node.is_answered or node.step.before != node.step.after
            is_final = node is same[-1] and (node.place == latest or not is_any_answered)
            node.step.discarded = not (has_effect or is_final) or None


def _chains(nodes: list[StepNode]) -> list[Thread]:
    """Where several requests go on from one step, its conversation is the one that ends last."""
    ends: dict[StepNode, int] = {}
    for node in reversed(nodes):
        children = [child for child in node.children if child in ends]
        node.successor = max(children, key=ends.__getitem__, default=None)
        ends[node] = ends[node.successor] if node.successor else node.place
    chains = [[node] for node in nodes if not (node.parent and node.parent.successor is node)]
    for chain in chains:
        while successor := chain[-1].successor:
            chain.append(successor)
    return chains


def _encloses(outer: Thread, inner: Thread, is_cut_off: bool) -> bool:
    """Whether `inner` ran in the middle of `outer`, or while its last calls were being run."""
    still_waits = is_cut_off and outer[-1].is_waiting and outer[-1].setup != inner[0].setup
    end = inf if still_waits and outer[-1].place < inner[0].place else outer[-1].place
    return outer[0].place < inner[0].place and inner[-1].place < end


def _joined(chains: list[Thread]) -> list[Thread]:
    """An agent that starts again from a summary keeps its system prompt and its tools.

    So a chain carries on an earlier one that has the same, unless they ran side by side.
    """
    threads: list[Thread] = []
    latest: dict[int, Thread] = {}  # by setup
    for chain in chains:
        setup = chain[0].setup
        alike = (other for other in chains if other is not chain and other[0].setup == setup)
        is_alone = not any(_overlap(chain, other) for other in alike)
        if is_alone and setup in latest:
            chain[0].step.rewritten = True
            latest[setup] += chain
        else:
            threads.append(list(chain))
        if is_alone:
            latest[chain[-1].setup] = latest.get(setup, threads[-1])
    return threads


def _overlap(one: Thread, two: Thread) -> bool:
    in_time = one[0].began < two[-1].ended and two[0].began < one[-1].ended
    return in_time or (one[0].place < two[-1].place and two[0].place < one[-1].place)


def _makes_calls(thread: Thread) -> bool:
    return any(node.step.tool_calls and node.is_answered for node in thread)
