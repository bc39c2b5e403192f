"""Finding the stored traces, and the rollouts, that new spans have a bearing on."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass, field

from django.db.models import Q, QuerySet

from environments.common.text import excerpt
from environments.formats.traces.grouping import group_traces, summarize
from environments.formats.traces.rollouts import environment_name
from environments.formats.traces.spans import Span, SpanKind
from webapp.accounts.models import Project
from webapp.database import among, batches
from webapp.traces.models import SpanRow, Trace

DEFAULT_NAME = "Traces"
SUMMARY_FIELDS = (
    *("environment_name", "has_calls", "summary_data"),
    *("conversation", "continues", "ends_with"),
)


@dataclass
class RolloutTraces:
    """The traces that make one rollout."""

    traces: list[Trace]
    rollout_ids: list[int] = field(default_factory=list)  # that were made from them so far


def load_spans(traces: list[Trace]) -> list[Span]:
    rows = SpanRow.objects.filter(trace__in=among(trace.pk for trace in traces))
    return [Span(**json.loads(body)) for body in rows.values_list("body", flat=True).iterator()]


def read_summary(trace: Trace) -> None:
    """Sets its `SUMMARY_FIELDS`. The caller saves them."""
    if not (spans := load_spans([trace])):  # it has just been deleted
        return
    summary = summarize(spans)
    trace.summary_data, trace.conversation = asdict(summary), summary.conversation
    trace.continues, trace.ends_with = summary.continues, summary.ends_with
    trace.environment_name = excerpt(environment_name(spans) or DEFAULT_NAME, 120)
    trace.has_calls = any(span.kind == SpanKind.MODEL for span in spans)


def affected_groups(project: Project, changed: list[Trace]) -> list[RolloutTraces]:
    """Those that hold a changed trace, and those that gain or lose a trace by the change."""
    traces = {trace.trace_id: trace for trace in _with_related(project, changed)}
    ids = group_traces(trace.summary for trace in traces.values())
    groups = [RolloutTraces([traces[id_] for id_ in group]) for group in ids]
    group_of = {trace.pk: group for group in groups for trace in group.traces}
    members: dict[int, list[Trace]] = defaultdict(list)
    for trace in sorted(traces.values(), key=lambda t: (not t.has_calls, t.summary.began, t.pk)):
        if trace.rollout_id:
            members[trace.rollout_id].append(trace)
    for rollout_id in sorted(members):  # if its traces now part, it goes with the first
        group_of[members[rollout_id][0].pk].rollout_ids.append(rollout_id)
    changed_ids = {trace.pk for trace in changed}

    def is_affected(group: RolloutTraces) -> bool:
        own = {trace.pk for trace in group.traces}
        earlier = {trace.pk for trace in members.get(group.traces[0].rollout_id or 0, [])}
        has_had_rollout = any(trace.rollout_id for trace in group.traces)
        return bool(own & changed_ids) or (has_had_rollout and own != earlier)

    return list(filter(is_affected, groups))


def _with_related(project: Project, changed: list[Trace]) -> list[Trace]:
    """All that are linked to these by a rollout, a conversation's id or a shared history."""
    stored = project.traces.exclude(summary_data=None).exclude(rollout__run__deleted=True)
    found = {trace.pk: trace for trace in changed}
    latest = changed
    while latest:
        linked = [trace for batch in batches(latest, 100) for trace in _linked(stored, batch)]
        latest = list({trace.pk: trace for trace in linked if trace.pk not in found}.values())
        found |= {trace.pk: trace for trace in latest}
    return list(found.values())


def _linked(stored: QuerySet[Trace], traces: list[Trace]) -> QuerySet[Trace]:
    def values(name: str) -> set[object]:
        return {getattr(trace, name) for trace in traces} - {"", None}

    return stored.filter(
        Q(rollout__in=values("rollout_id"))
        | Q(conversation__in=values("conversation"))
        | Q(ends_with__in=values("continues"))
        | Q(continues__in=values("ends_with"))
    )
