"""The file in a folder that says what the folder and each server last had in common.

It goes into git, so that a clone knows that too. It holds digests, and no address or token.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

from pydantic import ValidationError

from environments.common.config import Config
from environments.common.errors import InputError
from rewards.folder import MANIFEST
from rewards.sync.file_writer import write_whole
from rewards.sync.merge import Digests


class SyncLink(Config):
    """To one environment. Its id alone could be another's, on another server."""

    environment: int
    created: str  # when its first version was saved
    digests: Digests


class _StateFile(Config):
    format: Literal[1]
    links: list[SyncLink]


@dataclass
class SyncState:
    path: Path
    links: list[SyncLink] = field(default_factory=list)

    @classmethod
    def read(cls, manifest: Path) -> Self:
        suffix = "" if manifest.name == MANIFEST else f"-{manifest.stem}"
        path = manifest.with_name(f".rewardlab{suffix}.json")
        try:
            return cls(path, list(_StateFile.model_validate_json(path.read_bytes()).links))
        except FileNotFoundError:
            return cls(path)
        except ValidationError as error:
            raise InputError(
                f"{path} is damaged. After a conflict in git, keep either side’s lines. Or delete "
                "the file: then every difference from the server counts as a conflict."
            ) from error

    def find(self, environment: int, created: str) -> SyncLink | None:
        found = (link for link in self.links if link.environment == environment)
        return next((link for link in found if link.created == created), None)

    def record(self, link: SyncLink) -> None:
        """It replaces the link to the same environment. If they are equal, nothing is written."""
        old = self.find(link.environment, link.created)
        if old and list(old.digests.items()) == list(link.digests.items()):
            return
        self.links = [link, *(each for each in self.links if each is not old)]
        data = _StateFile(format=1, links=self.links).model_dump()
        write_whole(self.path, (json.dumps(data, indent=1, ensure_ascii=False) + "\n").encode())
