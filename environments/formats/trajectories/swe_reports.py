"""Which trajectories of an import a SWE-bench report is about. It lists only instances."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from environments.common.errors import InputError
from environments.common.text import join_names
from environments.formats.tables.base import open_unpacked
from environments.formats.trajectories.conversation import as_object
from environments.formats.trajectories.sources import SourceFile, SourceFiles
from environments.trajectory import ImportedScore

_ADVICE = "Import each run with its own report, or name its folder as the report is named."


class SweAttempt(NamedTuple):
    source: SourceFile
    instance: str | None
    model: str


def match_scores(
    bundle: SourceFiles, attempts: Iterable[SweAttempt]
) -> dict[SweAttempt, ImportedScore]:
    """For each attempt whose instance is in a report: its outcome, or why it gets none."""
    reports = {source: _outcomes(source) for source in bundle.by_path.values()}
    reports = {source: outcomes for source, outcomes in reports.items() if outcomes}
    if not reports:
        return {}
    attempts = [attempt for attempt in attempts if attempt.instance]
    claims = defaultdict(list)
    for report in reports:
        run = _named_by(report, attempts) or (attempts if len(reports) == 1 else [])
        if _is_one_run(run):
            for attempt in run:
                claims[attempt].append(report)
    found = {}
    for attempt in attempts:
        listing = [report for report in reports if attempt.instance in reports[report]]
        own = [report for report in claims[attempt] if report in listing]
        if len({reports[report][attempt.instance] for report in own}) == 1:
            found[attempt] = ImportedScore(
                reports[own[0]][attempt.instance], f"From {own[0].name}."
            )
            bundle.notes.update(dict.fromkeys(own, True))  # so they are not said to be left out
        elif listing and (own or not claims[attempt]):
            names = join_names(report.name for report in listing)
            doubt = f"Its instance is in {names}, which may be about another run."
            found[attempt] = ImportedScore(None, f"{doubt} {_ADVICE}")
    return found


def _is_one_run(attempts: list[SweAttempt]) -> bool:
    instances = {attempt.instance for attempt in attempts}
    return len(instances) == len(attempts) and len({attempt.model for attempt in attempts}) == 1


def _named_by(report: SourceFile, attempts: list[SweAttempt]) -> list[SweAttempt]:
    """Those that fit the report's name best. SWE-bench names it MODEL.RUN.json.

    Either part may hold dots. A run's name, such as “dev”, does not tell two models apart.
    """
    folder, _, name = report.name.rpartition("/")
    parts = [part for part in name.split(".") if part not in ("json", "gz", "report")]
    cuts = [n for n in range(1, len(parts) + 1) if not "".join(parts[n:])[:1].isdigit()]
    models = {".".join(parts[:n]) for n in cuts}
    runs = {".".join(parts[n:]) for n in cuts} - {""}
    has_one_model = len({attempt.model for attempt in attempts}) == 1

    def fit(attempt: SweAttempt) -> int:
        *folders, file = attempt.source.name.split("/")
        prefix = file.partition(attempt.instance or "")[0].rstrip("._-")
        names = {*folders, prefix, attempt.model.replace("/", "__"), attempt.model.split("/")[-1]}
        by_model, by_run = bool(names & models), bool(names & runs)
        by_place = "/" in folder and attempt.source.name.startswith(f"{folder}/")
        return 4 * by_model + 2 * by_place + (by_run and (by_model or has_one_model))

    fits = [fit(attempt) for attempt in attempts]
    best = max(fits, default=0)
    return [attempt for attempt, each in zip(attempts, fits, strict=True) if best and each == best]


def _outcomes(source: SourceFile) -> dict[Any, float]:
    """An instance that met an error in the harness has none."""
    with suppress(InputError, OSError, EOFError, TypeError), open_unpacked(source.path) as file:
        if re.search(rb'"(total_instances|(completed|resolved)_ids)"', file.read(4096)):
            report = as_object(source.document())
            lists = {"empty_patch_ids": 0.0, "unresolved_ids": 0.0, "resolved_ids": 1.0}
            return {id_: value for key, value in lists.items() for id_ in report.get(key) or []}
    return {}
