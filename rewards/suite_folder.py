"""A suite as a folder: `suite.yaml` names environments' folders, each with a weight."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from environments.common.config import Config
from environments.common.errors import InputError, field_error
from environments.common.text import quoted
from environments.formats import yaml
from rewards.folder import MANIFEST, EnvironmentFolder, Name

SUITE_MANIFEST = "suite.yaml"
MAX_MEMBERS = 10_000

Weight = Annotated[
    float,
    Field(ge=0, le=1e9, description="Its share of a training is in proportion. 0: never drawn."),
]


class FolderMember(Config):
    path: str = Field(min_length=1, max_length=1000, description="From the suite's folder.")
    weight: Weight = 1

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, data: Any) -> Any:
        return {"path": data} if isinstance(data, str) else data


class SuiteManifest(Config):
    format: Literal[1]
    name: Name
    description: str = ""
    environments: list[FolderMember] = Field(min_length=1, max_length=MAX_MEMBERS)

    @model_validator(mode="after")
    def _has_each_once(self) -> Self:
        seen = set()
        for index, member in enumerate(self.environments):
            if Path(member.path) in seen:
                place = ("environments", index, "path")
                raise field_error((place, f"{quoted(member.path)} is listed twice"))
            seen.add(Path(member.path))
        if not any(member.weight for member in self.environments):
            raise field_error((("environments",), "some weight must be above 0"))
        return self


@dataclass(frozen=True)
class SuiteFolder:
    path: Path
    manifest: SuiteManifest

    @classmethod
    def find(cls, path: Path) -> Self | None:
        """None where `path` is no suite. A folder that is an environment too counts as that."""
        is_manifest = path.name == SUITE_MANIFEST
        folder = path.parent if is_manifest else path
        if not (folder / SUITE_MANIFEST).is_file():
            return None
        if not is_manifest and (folder / MANIFEST).is_file():
            return None
        return cls(folder, yaml.load(folder / SUITE_MANIFEST, SuiteManifest))

    def open_member(self, member: FolderMember) -> EnvironmentFolder:
        path = self.path / member.path
        if not path.exists():
            raise InputError(f"there is no folder {quoted(member.path)}")
        if (path / SUITE_MANIFEST).is_file() and not (path / MANIFEST).is_file():
            raise InputError("it is a suite, and a suite holds only environments")
        return EnvironmentFolder.open(path)
