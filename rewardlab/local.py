"""`load`: an environment from a folder, with no server."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from rewardlab.attempts import as_rows
from rewardlab.client import RewardSource
from rewardlab.engine_process import EngineProcess


class LocalEnvironment(RewardSource):
    """The folder as it was when it was loaded. Nothing that is scored is stored."""

    _WITHOUT_EPISODES = (
        "This environment has tools or a user, and load() plays no episodes. Train against a "
        "server, with connect() and environment_factory, or give whole conversations to score()."
    )

    def __init__(
        self, engine: EngineProcess, if_unscored: str, end_tokens: Sequence[int] | None
    ) -> None:
        super().__init__(if_unscored, end_tokens)
        self.engine = engine
        self.name: str = self.facts["name"]

    def __repr__(self) -> str:
        return f"<LocalEnvironment {self.name!r} from {self.engine.settings['folder']}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_interactive(self) -> bool:
        return bool(self.facts["is_interactive"])

    def score(
        self, attempts: Iterable[Mapping[str, Any]], *, seed: int | None = None
    ) -> list[dict[str, Any]]:
        """The records that `rewardlab score` prints, one for each attempt, in order."""
        return list(self.engine.call("score", attempts=as_rows(attempts), seed=seed))

    def close(self) -> None:
        """End the engine and its sandboxes now. A later call starts them again."""
        self.engine.close()

    def _read_facts(self) -> dict[str, Any]:
        return dict(self.engine.call("facts"))

    def _read_tasks(self, split: str) -> list[dict[str, Any]]:
        return list(self.engine.call("rows", split=split))

    def _score_rollouts(
        self, attempts: Sequence[dict[str, Any]], **terms: Any
    ) -> list[dict[str, Any]]:
        terms.pop("step")  # only a server's monitor needs it
        return list(self.engine.call("score_rollouts", attempts=attempts, **terms))


def load(
    folder: str | os.PathLike[str],
    *,
    seed: int = 0,
    if_unscored: str = "auto",
    end_tokens: Sequence[int] | None = None,
    judge: str = "",
    judge_base_url: str = "",
    judge_key_variable: str = "",
    judge_headers: Mapping[str, str] | None = None,
) -> LocalEnvironment:
    """Read an environment's folder. Raises `RewardlabError`, with the file and line, if it is bad.

    `seed` and the judge's settings are the flags of `rewardlab score`. For `if_unscored` and
    `end_tokens`, see `RewardSource`.
    """
    judge_flags = {
        "judge": judge,
        "judge_base_url": judge_base_url,
        "judge_key_variable": judge_key_variable,
        "judge_header": [f"{name}={value}" for name, value in (judge_headers or {}).items()],
    }
    path = str(Path(folder).expanduser().absolute())
    engine = EngineProcess({"folder": path, "seed": seed, "judge_flags": judge_flags})
    return LocalEnvironment(engine, if_unscored, end_tokens)
