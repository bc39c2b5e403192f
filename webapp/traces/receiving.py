"""Storing spans as they arrive. A worker makes rollouts of them later."""

from collections import defaultdict
from datetime import timedelta

from django.utils import timezone

from environments.formats.traces.spans import Span, fuller
from webapp import database
from webapp.accounts.models import Project
from webapp.traces.models import SpanRow, Trace

ROOT_WAIT = timedelta(seconds=30)
"""A trace's root span ends last, and often names its task. So one without it waits for a while."""


def store_spans(project: Project, spans: list[Span]) -> None:
    """A span that is stored already changes nothing."""
    bodies: dict[str, dict[str, str]] = defaultdict(dict)
    for span in spans:
        of_trace = bodies[span.trace_id]
        of_trace[span.id] = fuller(span.dump(), of_trace.get(span.id, ""))
    with_root = {span.trace_id for span in spans if not span.parent_id}
    for trace_ids in database.batches(bodies, 200):
        with database.queued_transaction():
            lock_traces(project.pk)
            _store(project, {id_: bodies[id_] for id_ in trace_ids}, with_root)


def lock_traces(project_id: int) -> None:
    database.lock(f"traces of {project_id}")


def _store(project: Project, bodies: dict[str, dict[str, str]], with_root: set[str]) -> None:
    now, rows = timezone.now(), project.traces.filter(trace_id__in=bodies)
    rows.filter(rollout__run__deleted=True).delete()  # or they would take the new spans along
    new = [Trace(project=project, trace_id=id_, received=now) for id_ in bodies]
    Trace.objects.bulk_create(new, ignore_conflicts=True)
    traces = list(rows)
    span_ids = list({span_id for spans in bodies.values() for span_id in spans})
    known = {
        (row.trace_id, row.span_id): row
        for batch in database.batches(span_ids, 500)
        for row in SpanRow.objects.filter(trace__in=traces, span_id__in=batch)
    }
    added: list[tuple[int, str, str]] = []
    changed = []
    for trace in traces:
        count = len(added)
        for span_id, body in bodies[trace.trace_id].items():
            if row := known.get((trace.pk, span_id)):
                if fuller(body, row.body) == row.body:
                    continue
                trace.size -= len(row.body)
                row.delete()
            added.append((trace.pk, span_id, body))
            trace.size += len(body)
        if len(added) > count:
            is_ready = trace.trace_id in with_root or trace.rollout_id is not None
            is_ready |= trace.due is not None and trace.due <= now
            trace.due = now if is_ready else now + ROOT_WAIT
            trace.received, trace.revision = now, trace.revision + 1
            changed.append(trace)
    database.insert_rows(SpanRow, ("trace_id", "span_id", "body"), added)
    for trace in changed:
        trace.save(update_fields=["size", "due", "received", "revision"])
