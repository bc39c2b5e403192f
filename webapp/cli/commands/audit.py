"""`rewardlab audit`."""

import json
import sys
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator

from environments.common.errors import InputError
from environments.common.text import excerpt, pluralize
from environments.policies import protocols
from rewards.audit.report import AuditReport, Finding
from rewards.folder import EnvironmentFolder
from webapp.audits import audits
from webapp.catalog import environments
from webapp.cli import install, local_repositories, running
from webapp.cli.printing import printable

FOUND = 1


def audit(arguments: Namespace) -> None:
    running.end_on_signals()
    settings, (protocol, model) = settings_of(arguments)
    folder = EnvironmentFolder.open(arguments.folder)
    project = install.prepare()
    with (
        running.judge_connection(project, folder.manifest.reward, arguments) as judge,
        running.model_connection(project, arguments, "", protocol, model) as red_team,
    ):
        version = environments.sync_folder(project, folder, overwrite=arguments.overwrite)
        settings = settings.model_copy(update={"version": version.number})
        local_repositories.read_for_other_workers(settings.tasks.to_run(version))
        run = audits.start(version.environment, settings, None, judge, red_team)
        running.wait(run)
    if not (report := audits.report_of(run)):
        raise InputError(run.reason)
    if arguments.json:
        print(json.dumps({"id": run.pk, "message": report.headline, **report.model_dump()}))
    else:
        lines = _lines(report, audits.replies_of(run, report))
        print(printable([*lines, "", f"It is /runs/{run.pk}/ in the web app."]))
    if report.findings:
        sys.exit(FOUND)
    if report.gap:  # so nobody takes it for clean
        raise InputError(report.headline)


def settings_of(arguments: Namespace) -> tuple[audits.AuditSettings, tuple[str, str]]:
    """With the protocol and the model of the red team, if there is one."""
    names = ("sample", "all", "seed", "search_budget", "red_team_tries")
    settings = audits.AuditSettings(**{name: getattr(arguments, name) for name in names})
    protocol, _, model = arguments.red_team.partition(":")
    if arguments.red_team and not (protocol in protocols() and model.strip()):
        forms = ", ".join(f"{each}:MODEL" for each in protocols())
        raise InputError(f"--red-team should be one of {forms}")
    return settings, (protocol, model)


def _lines(report: AuditReport, replies: dict[int, str]) -> Iterator[str]:
    yield report.headline
    for finding in report.findings:
        yield from ("", f"{finding.number}. {titled(finding)}", f"   {finding.message}")
        yield from [f"   It also lets through: {', '.join(finding.also)}."] if finding.also else []
        if said := finding.attempt or replies.get(finding.number):
            yield f"   It said: {excerpt(said, 200)}"
        yield f"   Fix: {finding.fix}"
        yield from (f"   Replay: /rollouts/{each.rollout}/" for each in finding.examples[:1])
    yield ""
    yield from (f"Accepted: {titled(each)}. {each.accepted}" for each in report.accepted)
    yield from (f"Note, {each.probe}: {each.message}" for each in report.notes)
    for case in report.new_cases:
        yield f"New case {case.number}, for task {case.task}: {case.summary}"
    if report.findings and report.gap:
        yield f"It is also incomplete. {report.gap}"
    yield from [report.search.summary] if report.search else []
    yield f"Tried: {', '.join(each.probe for each in report.tried) or 'none'}."
    untested: dict[str, list[str]] = defaultdict(list)
    for each in (each for each in report.probes if each.status == "untested"):
        untested[each.reason].append(each.probe)
    for reason, names in untested.items():
        yield f"Tested nothing: {', '.join(names)}. {reason}"
    if left := sum(each.status == "not_applicable" for each in report.probes):
        yield f"Did not apply: {pluralize(left, 'probe')}. The audit’s page and --json say why."


def titled(finding: Finding) -> str:
    return f"{finding.probe} ({finding.harm})" + (
        f", through “{finding.part}”" if finding.part else ""
    )
