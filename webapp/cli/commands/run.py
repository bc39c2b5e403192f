"""`rewardlab run`."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from django.utils import timezone

from environments.agents.spec import AgentSpec
from environments.common.errors import InputError
from environments.common.text import make_storable, quoted
from environments.formats.attempts import read_attempts
from environments.formats.tables import Table
from environments.policies import protocols
from rewards.folder import EnvironmentFolder
from webapp.accounts.access import Access
from webapp.accounts.models import Project, Role
from webapp.audits import reward_tests
from webapp.catalog import environments, recordings
from webapp.catalog.models import Version
from webapp.cli import agent_flags, install, local_repositories, running
from webapp.cli.printing import in_words, printable
from webapp.review.blinding import Visibility
from webapp.runs.launch import agents
from webapp.runs.launch.launching import LaunchSettings, launch
from webapp.runs.models import Run, SavedAgent
from webapp.runs.reports.summary import summarize


def run(arguments: Namespace) -> None:
    running.end_on_signals()
    (kind, name), (user_kind, user_model) = policies_of(arguments)
    settings = settings_of(arguments)
    folder = EnvironmentFolder.open(arguments.folder)
    project, agent = prepare(arguments)
    if folder.manifest.harness.user == "model" and kind in protocols() and not user_model:
        raise InputError("a model simulates the user here: name it with --user-policy")
    with (
        running.model_connection(project, arguments, "", kind, name) as connection,
        running.model_connection(project, arguments, "user-", user_kind, user_model) as user,
        running.judge_connection(project, folder.manifest.reward, arguments) as judge,
    ):
        version = _store(project, folder, arguments.overwrite)
        chosen: dict[str, Any] = {"version": version.number}
        if kind == "recorded":
            chosen["recording"] = store_recording(version, Path(name).expanduser())
        settings = settings.model_copy(update=chosen)
        limit = None if kind == "recorded" else settings.limit
        local_repositories.read_for_other_workers(settings.tasks.to_run(version)[:limit])
        launched = launch(version.environment, settings, None, connection, user, judge, agent)
        running.wait(launched)
    summary = summarize(launched)
    print(summary.model_dump_json() if arguments.json else in_words(summary))
    if launched.state == Run.State.FAILED:
        raise InputError(launched.reason)


def policies_of(arguments: Namespace) -> tuple[tuple[str, str], tuple[str, str]]:
    """The kind and the name of the policy, and of the one that simulates the user."""
    kind, _, name = arguments.policy.partition(":")
    if kind not in (("recorded", *protocols()) if name else ("reference", "noop")):
        raise InputError(
            f"the policy {quoted(arguments.policy)} is none of reference, noop, recorded:FILE, "
            "openai:MODEL, responses:MODEL and anthropic:MODEL"
        )
    user_kind, _, user_model = (arguments.user_policy or "").partition(":")
    if arguments.user_policy and not (user_model and user_kind in protocols()):
        raise InputError("--user-policy should be openai:MODEL, responses:MODEL or anthropic:MODEL")
    return (kind, name), (user_kind, user_model)


def prepare(arguments: Namespace) -> tuple[Project, AgentSpec | None]:
    kind = arguments.policy.partition(":")[0]
    agent = agent_flags.own_agent(arguments)
    if (agent or arguments.agent) and kind not in protocols():
        raise InputError("an agent needs a model as the policy, such as openai:MODEL")
    project = install.prepare()
    if agent and arguments.save_agent:
        saved = project.agents.filter(name=agent.name).first() or SavedAgent(project=project)
        agents.save(saved, agent)
    elif arguments.agent:
        agent = agents.find(project, arguments.agent)
    return project, agent


def store_recording(version: Version, path: Path) -> int:
    table = Table.at(path)
    table.count()
    return recordings.create(version, make_storable(table.name), read_attempts(table.rows())).pk


def _store(project: Project, folder: EnvironmentFolder, overwrite: bool) -> Version:
    began = timezone.now()
    version = environments.sync_folder(project, folder, overwrite=overwrite)
    if version.number > 1 and version.created >= began:  # the folder has been edited
        warning = reward_tests.warning_for_version(
            version, Visibility(Access(None, project, Role.EDITOR))
        )
        if warning:
            print(printable([warning]), file=sys.stderr)
    return version


def settings_of(arguments: Namespace) -> LaunchSettings:
    kind = arguments.policy.partition(":")[0]
    policy = "model" if kind in protocols() else kind

    def given(*names: str) -> dict[str, Any]:
        values = {name: getattr(arguments, name) for name in names}
        return {name: value for name, value in values.items() if value is not None}

    options = given("group_size", "limit", "concurrency", "seed", "token_budget")
    options |= given("red_team", "token_ids")
    sampling = given("temperature", "max_tokens")
    return LaunchSettings.model_validate({"policy": policy, "sampling": sampling, **options})
