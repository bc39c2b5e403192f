"""Tells an agent's main conversation from its sub-agents, its side calls and its retries."""

from collections import defaultdict
from dataclasses import dataclass, field
from math import inf

from environments.formats.messages.normalize import Message
from environments.gateway.purposes import Purpose
from environments.trajectory import Step

VOTES = 3  # fewer replies to one request are a retry, unless a later request quotes them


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
    tools: tuple[str, ...] = ()  # the names of those that its request offered
    purpose: Purpose = Purpose.WORK
    holds_task: bool = False  # this and `resumes` are known of a conversation's first step
    resumes: bool = False  # its request quotes a summary
    is_quoted: bool = False  # by the first request of a later conversation
    is_vote: bool = False
    is_answered: bool = False  # a request went on from it, though that may have got no reply
    children: list["StepNode"] = field(default_factory=list)
    successor: "StepNode | None" = None  # the child that carries its conversation on

    @property
    def is_waiting(self) -> bool:
        return bool(self.step.tool_calls) and not self.is_answered


Thread = list[StepNode]


@dataclass(frozen=True)
class MainThread:
    nodes: Thread
    is_guess: bool = False  # another conversation could as well have had the answer


def mark(nodes: list[StepNode], is_cut_off: bool, output: str = "") -> MainThread:
    """Set `discarded`, `thread` and `rewritten` on the steps. `output` is what was printed."""
    _mark_retries(nodes)
    chains = _chains([node for node in nodes if not node.step.discarded])
    if not chains:
        return MainThread([])
    outer = [c for c in chains if not any(_encloses(other, c, is_cut_off) for other in chains)]
    joined = _joined(outer or chains)
    main = _choose_main(joined, output)
    in_joined = {node for thread in joined for node in thread}
    others = [thread for thread in joined if thread is not main.nodes]
    others += [chain for chain in chains if chain[0] not in in_joined]
    for number, thread in enumerate(sorted(others, key=lambda each: each[0].place), 1):
        for node in thread:
            node.step.thread = number
    used = {(node.request, node.setup): node.step for node in nodes if not node.step.discarded}
    for node in nodes:
        if node.step.discarded:
            node.step.thread = used[node.request, node.setup].thread
    return main


def _choose_main(threads: list[Thread], output: str) -> MainThread:
    printed = _printed(threads, output)
    last_vote = max((each[0].place for each in threads if each[0].is_vote), default=inf)

    def evidence(thread: Thread) -> tuple[bool, ...]:
        return not _is_remark(thread), thread is printed, _makes_calls(thread)

    def likelihood(thread: Thread) -> tuple[int, ...]:
        is_on_task = _holds_task(thread) or thread[0].place > last_vote  # it counts the votes
        return *evidence(thread), is_on_task, len(thread), thread[-1].place

    main = max(threads, key=likelihood)
    return MainThread(main, sum(evidence(each) == evidence(main) for each in threads) > 1)


def _printed(threads: list[Thread], output: str) -> Thread | None:
    """The one whose last reply ends the output, unless the agent prints the others' too."""
    by_reply = {thread[-1].step.said_and_thought()[0].strip(): thread for thread in threads}
    ends = [said for said in by_reply if said and f"\n{output.strip()}".endswith(f"\n{said}")]
    if not ends:
        return None
    reply = max(ends, key=len)
    before = output.strip().removesuffix(reply)
    others = (said.splitlines()[-1] for said in by_reply if said and said != reply)
    return None if any(line in before for line in others) else by_reply[reply]


def _mark_retries(nodes: list[StepNode]) -> None:
    """A reply went unused if nothing came of it, and the agent went on with another one."""
    alike = defaultdict(list)
    for node in nodes:
        alike[node.request, node.setup].append(node)
    for same in alike.values():
        latest = max(each.place for node in same for each in (node, *node.children))
        is_any_answered = any(node.is_answered for node in same)
        is_vote = not is_any_answered and _are_votes(same)
        for node in same:
            has_effect = node.is_answered or node.step.before != node.step.after
            is_final = node is same[-1] and (node.place == latest or not is_any_answered)
            node.is_vote = is_vote
            node.step.discarded = not (has_effect or is_final or is_vote) or None


def _are_votes(same: list[StepNode]) -> bool:
    if any(node.step.tool_calls or node.step.stop for node in same):
        return False
    return len(same) >= VOTES or (len(same) > 1 and all(node.is_quoted for node in same))


def _chains(nodes: list[StepNode]) -> list[Thread]:
    """Where several requests go on from one step, its conversation is the one that ends last."""
    ends: dict[StepNode, int] = {}
    for node in reversed(nodes):
        children = [child for child in node.children if child in ends and not _is_remark([child])]
        node.successor = max(children, key=ends.__getitem__, default=None)
        ends[node] = ends[node.successor] if node.successor else node.place
    chains = [[node] for node in nodes if not (node.parent and node.parent.successor is node)]
    for chain in chains:
        while successor := chain[-1].successor:
            chain.append(successor)
    return chains


def _encloses(outer: Thread, inner: Thread, is_cut_off: bool) -> bool:
    """Whether `inner` ran in the middle of `outer`, or while its last calls were being run."""
    is_restart = outer[-1].setup == inner[0].setup or inner[0].resumes
    still_waits = is_cut_off and outer[-1].is_waiting and not is_restart
    end = inf if still_waits and outer[-1].place < inner[0].place else outer[-1].place
    return outer[0].place < inner[0].place and inner[-1].place < end


def _joined(chains: list[Thread]) -> list[Thread]:
    """An agent that starts again keeps its system prompt and its tools, or quotes a summary.

    So a chain carries on an earlier one that has the same, unless they ran side by side.
    """
    threads: list[Thread] = []
    by_setup: dict[int, Thread] = {}  # the latest
    by_tools: dict[tuple[str, ...], Thread] = {}
    for chain in chains:
        first = chain[0]
        alike = (other for other in chains if other is not chain and other[0].setup == first.setup)
        if first.is_vote or _is_remark(chain) or any(_overlap(chain, other) for other in alike):
            threads.append(list(chain))
            continue
        thread = by_setup.get(first.setup) or (by_tools.get(first.tools) if first.resumes else None)
        if thread and not _is_aside(chain, thread):
            first.step.rewritten = True
            thread += chain
        else:
            threads.append(thread := list(chain))
        by_setup |= {node.setup: thread for node in chain if node.purpose != Purpose.SUMMARY}
        by_setup[first.setup] = thread
        if len(chain) > 1 or first.tools or first.purpose != Purpose.SUMMARY:
            by_tools[first.tools] = thread
    return threads


def _is_aside(chain: Thread, earlier: Thread) -> bool:
    """A lone request about something else, once the conversation about the task is over."""
    first = chain[0]
    if len(chain) > 1 or first.tools or first.holds_task or first.resumes:
        return False
    return _holds_task(earlier) and not earlier[-1].step.tool_calls


def _is_remark(thread: Thread) -> bool:
    return all(node.purpose == Purpose.REMARK and not node.children for node in thread)


def _holds_task(thread: Thread) -> bool:
    return any(node.holds_task for node in thread)


def _overlap(one: Thread, two: Thread) -> bool:
    in_time = one[0].began < two[-1].ended and two[0].began < one[-1].ended
    return in_time or (one[0].place < two[-1].place and two[0].place < one[-1].place)


def _makes_calls(thread: Thread) -> bool:
    return any(node.step.tool_calls and node.is_answered for node in thread)
