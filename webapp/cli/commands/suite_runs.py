"""`rewardlab run` and `rewardlab audit`, where the folder is a suite's."""

import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from environments.common.errors import InputError
from environments.common.text import pluralize
from webapp.accounts.models import Connection, Project
from webapp.catalog.tasks import TaskFilter
from webapp.cli import install, local_repositories, running, servers
from webapp.cli.commands import audit as single_audit
from webapp.cli.commands import run as single_run
from webapp.cli.commands.worker import ChildWorker
from webapp.cli.printing import printable
from webapp.runs.models import Run
from webapp.suites import folders
from webapp.suites.folders import ReadMember
from webapp.suites.models import MemberRun, Suite, SuiteRun
from webapp.suites.reports import summary
from webapp.suites.reports.summary import SuiteAuditReport, SuiteRunSummary
from webapp.suites.running import suite_runs
from webapp.suites.running.suite_runs import OwnConnections
from webapp.work import workers

MAX_LISTED = 40


def run(arguments: Namespace) -> None:
    running.end_on_signals()
    (kind, name), (user_kind, user_model) = single_run.policies_of(arguments)
    settings = single_run.settings_of(arguments)
    project, agent = single_run.prepare(arguments)
    with (
        ChildWorker() as worker,
        running.model_connection(project, arguments, "", kind, name) as model,
        running.model_connection(project, arguments, "user-", user_kind, user_model) as user,
        _judge_connection(project, arguments) as judge,
    ):
        suite, read = _read(project, arguments)
        for each in read if kind == "recorded" else ():
            with each.reading():
                if each.version:
                    path = arguments.suite_folder.path / each.member.path / Path(name).expanduser()
                    each.settings["recording"] = single_run.store_recording(each.version, path)
        own = OwnConnections(model, user, judge)
        suite_run = _wait(suite_runs.launch(suite, settings, None, own, agent, read), worker)
    found = summary.summarize(suite_run)
    print(found.model_dump_json() if arguments.json else printable(_run_lines(found)))
    if suite_run.state == Run.State.FAILED:
        raise InputError(suite_run.reason)
    if broken := [each for each in found.environments if each["error"]]:
        count = pluralize(len(broken), "environment")
        raise InputError(
            f"{count} did not run. {_named(broken[0]['environment_name'], broken[0]['error'])}"
        )


def audit(arguments: Namespace) -> None:
    running.end_on_signals()
    settings, red_team = single_audit.settings_of(arguments)
    project = install.prepare()
    with (
        ChildWorker() as worker,
        running.model_connection(project, arguments, "", *red_team) as model,
        _judge_connection(project, arguments) as judge,
    ):
        suite, read = _read(project, arguments)
        own = OwnConnections(model, judge=judge)
        suite_run = _wait(suite_runs.audit(suite, settings, None, own, read), worker)
    report = summary.audit_report(suite_run)
    print(report.model_dump_json() if arguments.json else printable(_audit_lines(report)))
    if report.findings:
        sys.exit(single_audit.FOUND)
    if report.gap:  # so nobody takes it for clean
        raise InputError(report.message)


def _judge_connection(
    project: Project, arguments: Namespace
) -> AbstractContextManager[Connection | None]:
    if not servers.has_judge_flags(arguments):
        return nullcontext()
    protocol = arguments.judge or "openai"
    return running.model_connection(project, arguments, "judge-", protocol, "judge")


def _read(project: Project, arguments: Namespace) -> tuple[Suite, list[ReadMember]]:
    folder = arguments.suite_folder
    with running.progress_bar("Reading environments") as show:
        count = len(folder.manifest.environments)
        suite, read = folders.sync(project, folder, arguments.overwrite, lambda n: show(n, count))
    for each in read if workers.any_alive() else ():
        if each.version and each.version.harness.uses_workspace:
            local_repositories.read_for_other_workers(TaskFilter().to_run(each.version))
    return suite, read


def _wait(suite_run: SuiteRun, worker: ChildWorker) -> SuiteRun:
    """An interrupt cancels it."""
    count = suite_run.members.count()
    try:
        with running.progress_bar("Environments") as show:
            while suite_run.is_active:
                if worker.is_started or not workers.any_alive():
                    worker.ensure()
                time.sleep(0.3)
                suite_run.refresh_from_db(fields=["state", "reason", "ended"])
                show(suite_run.members.filter(state=MemberRun.State.ENDED).count(), count)
    except SuiteRun.DoesNotExist as error:
        raise InputError("the suite was deleted") from error
    except KeyboardInterrupt:
        suite_runs.cancel(suite_run)
        print(f"The suite’s run {suite_run.pk} is cancelled.", file=sys.stderr)
        raise
    return suite_run


def _named(name: str, error: str) -> str:
    return error if error.startswith(f"{name}: ") else f"{name}: {error}"


def _run_lines(found: SuiteRunSummary) -> Iterator[str]:
    def figure(value: float | None) -> str:
        return "none" if value is None else f"{value:.4f}"

    yield f"The suite’s run {found.id} {found.state}: /suites/{found.suite}/ in the web app."
    yield from filter(None, [found.reason])
    yield f"rollouts     {found.scored:,} scored, {found.unscored:,} unscored"
    for title, name in {"mean reward": "mean_reward", "success": "success_rate"}.items():
        pooled, weighted = getattr(found, name), getattr(found, f"weighted_{name}")
        yield f"{title:<12} {figure(pooled)}, by weight {figure(weighted)}"
    yield f"dead groups  {found.dead_groups:,} of {found.scored_groups:,}"
    members = sorted(found.environments, key=lambda each: (not each["error"], not each["unscored"]))
    for each in members[:MAX_LISTED]:
        counts = f"{each['scored']:,} scored, {each['unscored']:,} unscored"
        result = f"mean {figure(each['mean_reward'])}, {counts}" if each["rollouts"] else "not run"
        yield _named(each["environment_name"], each["error"] or result)
    if members[MAX_LISTED:]:
        yield f"And {len(members) - MAX_LISTED:,} more, which --json lists."


def _audit_lines(report: SuiteAuditReport) -> Iterator[str]:
    yield report.message
    for finding in report.findings:
        yield from ("", f"{finding.environment_name}: {single_audit.titled(finding)}")
        yield from (f"   {finding.message}", f"   Fix: {finding.fix}")
    yield ""
    yield from (_named(e.environment_name, e.error) for e in report.environments if e.error)
    yield f"It is /suite-runs/{report.id}/ in the web app."
