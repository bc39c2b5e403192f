import os
import sys

import pytest

from webapp import cli


@pytest.mark.parametrize(
    ("arguments", "allowed"),
    [
        (["up"], None),
        (["run", "{0}", "--policy", "noop"], "{0}"),
        (["audit", "{0}/environment.yaml"], "{0}"),
        (["score", "{0}/a,b", "attempts.jsonl"], None),
    ],
)
def test_commands_open_no_repository_outside_their_folder(
    tmp_path, monkeypatch, arguments, allowed
):
    (tmp_path / "environment.yaml").touch()
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(sys, "argv", ["rewardlab", *(each.format(tmp_path) for each in arguments)])
    monkeypatch.setattr(cli.process_pool, "shut_down", lambda: None)
    for handler in ("serve.up", "run.run", "audit.audit", "score.score"):
        monkeypatch.setattr(f"webapp.cli.commands.{handler}", lambda _: None)
    monkeypatch.setattr(cli, "_set_up_django", lambda: None)
    cli._dispatch()
    assert os.environ.get("REWARDLAB_REPOSITORIES") == (allowed and allowed.format(tmp_path))
