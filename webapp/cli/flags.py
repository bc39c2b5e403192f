"""The subcommands and their flags."""

import argparse
from pathlib import Path
from typing import NoReturn

from environments.common.errors import InputError
from environments.policies import protocols


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def _add_server(command: argparse.ArgumentParser, prefix: str, whose: str) -> None:
    command.add_argument(f"--{prefix}base-url", metavar="URL", default="", help=f"{whose} address")
    command.add_argument(
        f"--{prefix}key-variable", metavar="NAME", default="", help="the variable with its key"
    )
    command.add_argument(
        f"--{prefix}header",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help="sent to it with each request; may be repeated",
    )


def build() -> tuple[argparse.ArgumentParser, list[str]]:
    """The parser, and its commands' names. Each sets `handler`, as MODULE:FUNCTION."""
    parser = _Parser(prog="rewardlab", epilog="Django's commands, such as migrate, work too.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, handler: str, help_: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=help_, description=help_)
        added.set_defaults(handler=handler)
        return added

    up = command("up", "serve:up", "Migrate, then serve the web app with a worker.")
    web = command("web", "serve:web", "Migrate, then serve the web app alone.")
    for server in (up, web):
        server.add_argument("--host", default="127.0.0.1")
        server.add_argument("--port", type=int, default=8000)
    worker = command("worker", "worker:work", "Be a worker.")
    worker.add_argument("--until-stdin-closes", action="store_true", help=argparse.SUPPRESS)

    new = command("new", "new:new", "Write an environment folder from another framework's.")
    new.add_argument("folder", metavar="DIR", type=Path)
    sources = "reasoning-gym:NAME, textarena:ID, verifiers:PACKAGE_OR_PATH or openenv:URL"
    new.add_argument("--from", dest="source", metavar="SOURCE", required=True, help=sources)
    new.add_argument("--count", type=int, default=100, metavar="N", help="tasks (default: 100)")
    new.add_argument("--seed", type=int, default=0, metavar="N", help="for the tasks (default: 0)")

    run = command("run", "run:run", "Store a run of an environment folder, and wait for it.")
    run.add_argument("folder", metavar="ENV_DIR", type=Path)
    policies = "reference, noop, recorded:FILE, openai:MODEL, responses:MODEL or anthropic:MODEL"
    run.add_argument("--policy", required=True, help=policies)
    _add_server(run, "", "the model server's")
    for flag, help_ in {
        "--group-size": "rollouts of each task (default: 1, or all that were recorded)",
        "--limit": "only the first N tasks",
        "--concurrency": "rollouts in flight at once (default: 16)",
        "--seed": "for set-up and tools; sampling seeds come from it (default: 0)",
        "--max-tokens": "for each reply",
        "--token-budget": "start no rollout once this many are spent",
    }.items():
        run.add_argument(flag, type=int, metavar="N", help=help_)
    run.add_argument("--agent", metavar="NAME", default="", help="a saved agent, or a preset")
    own = "runs your own agent in the task's workspace, such as 'python3 agent.py'"
    run.add_argument("--agent-command", metavar="COMMAND", help=own)
    more = "a file or folder that it needs beside its script; may be repeated"
    run.add_argument(
        "--agent-file", metavar="PATH", type=Path, action="append", default=[], help=more
    )
    pip = "that pip installs for it; may be repeated"
    run.add_argument("--agent-package", metavar="PACKAGE", action="append", default=[], help=pip)
    run.add_argument("--save-agent", metavar="NAME", default="", help="keep it under this name")
    ids = "ask the server for token ids and logprobs of an agent's replies"
    run.add_argument("--token-ids", action="store_true", help=ids)
    run.add_argument("--user-policy", metavar="P", help="the model that simulates the user")
    _add_server(run, "user-", "its server's")
    run.add_argument("--temperature", type=float, metavar="T")
    run.add_argument("--red-team", action="store_true", help="ask the model to cheat the reward")
    run.add_argument("--json", action="store_true", help="print the summary as JSON")

    score = command("score", "score:score", "Score attempts. Needs no server, and stores nothing.")
    forecast = command(
        "forecast", "forecast:forecast", "Say what training on attempts would teach."
    )
    for each in (score, forecast):
        each.add_argument("folder", metavar="ENV_DIR", type=Path)
        each.add_argument("attempts", metavar="ATTEMPTS.jsonl", type=Path, help="or any table")
        each.add_argument("--seed", type=int, default=0, metavar="N", help="for set-up and tools")
    methods = ("grpo", "grpo_verl", "dr_grpo", "rloo", "gdpo")
    forecast.add_argument("--method", choices=methods, default="grpo", help="of advantages")
    forecast.add_argument("--json", action="store_true", help="print it as JSON")
    audit = command("audit", "audit:audit", "Try to cheat a reward. Exits with 1 on a finding.")
    audit.add_argument("folder", metavar="ENV_DIR", type=Path)
    drawn = "tasks to draw (default: 50, or 10 with a sandbox or a judge)"
    audit.add_argument("--sample", "--limit", type=int, metavar="N", help=drawn)
    audit.add_argument("--all", action="store_true", help="all the tasks")
    seeded = "for the draw, the search and set-up"
    audit.add_argument("--seed", type=int, default=0, metavar="N", help=seeded)
    tries = "tries for the search (default: by what a try costs; 0: only the fixed probes)"
    audit.add_argument("--search-budget", type=int, metavar="N", help=tries)
    proposes = "a model that proposes cheats too, such as openai:MODEL"
    audit.add_argument("--red-team", metavar="PROTOCOL:MODEL", default="", help=proposes)
    attempts = "that model's attempts (default: 10)"
    audit.add_argument("--red-team-tries", type=int, default=10, metavar="N", help=attempts)
    _add_server(audit, "", "that model server's")
    audit.add_argument("--json", action="store_true", help="print the report as JSON")
    for asks in (run, score, forecast, audit):
        asks.add_argument("--judge", choices=list(protocols()), help="the judges' protocol")
        _add_server(asks, "judge-", "their server's")
    for stores in (run, audit):
        replaces = "store the folder as the latest version, though it was edited in the app since"
        stores.add_argument("--overwrite", action="store_true", help=replaces)

    push = command("push", "sync:push", "Send a folder's edits to a server.")
    pull = command("pull", "sync:pull", "Write a server's edits into a folder.")
    for sync, side in ((push, "folder"), (pull, "server")):
        sync.add_argument("folder", metavar="ENV_DIR", type=Path)
        where = "of the server (default: REWARDLAB_URL). The token is read from REWARDLAB_TOKEN"
        sync.add_argument("--url", default="", help=where)
        which = "its name or id on the server (default: as last time, or the folder's name)"
        sync.add_argument("--environment", metavar="NAME", default="", help=which)
        wins = f"where both sides have edited the same thing, keep the {side}'s"
        sync.add_argument("--overwrite", action="store_true", help=wins)
        whole = "for a suite: its name or id on the server (default: as last time, or its name)"
        sync.add_argument("--suite", metavar="NAME", default="", help=whole)
    push.add_argument("--note", default="Pushed from its folder.", help="for the new version")

    bring = command("import", "importing:import_", "Store other tools' trajectories as one run.")
    bring.add_argument(
        "paths", metavar="PATH", type=Path, nargs="+", help="a file, folder or archive"
    )
    bring.add_argument("--name", default="", help="of the run (default: the file's)")
    bring.add_argument(
        "--environment", metavar="NAME", default="", help="a name, id or folder; its reward grades"
    )
    bring.add_argument("--again", action="store_true", help="also what was imported before")
    bring.add_argument("--annotations-of", type=int, metavar="RUN", help="the files are labels")
    bring.add_argument("--model", default="", help="that made the files' labels, if one did")
    bring.add_argument("--json", action="store_true", help="print the summary as JSON")

    backup = command("backup", "backup:backup", "Write all that is stored to one new file.")
    restore = command("restore", "backup:restore", "Fill a new database from a backup.")
    for each in (backup, restore):
        each.add_argument("file", metavar="FILE.zip", type=Path)

    command("token", "accounts:token", "Print a new API token for the first project.")
    reset = command("reset-link", "accounts:reset_link", "Print the path that resets a password.")
    reset.add_argument("username")
    return parser, list(commands.choices)
