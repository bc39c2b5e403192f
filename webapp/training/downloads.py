"""What a trainer is given: the task set, the client, and a script that uses them."""

import base64
import re
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from pprint import pformat
from typing import IO, Any

from django.db.models import QuerySet

from environments.common import images, jsondata
from environments.common.errors import InputError
from environments.common.text import quoted
from environments.formats.messages import chat, prompts, text_calls
from environments.formats.tables.writing import temporary_file, write_arrow, write_jsonl
from environments.tasks import Split
from rewardlab import client
from rewards.training import dataset_row, with_prompt_in_parts
from webapp.catalog import judges, task_store
from webapp.catalog.models import Version, VersionTask
from webapp.catalog.tasks import TaskFilter
from webapp.runs.launch import launching
from webapp.training import served_tools

KIT = Path(__file__).parent / "kit"
CLIENT_SOURCE = Path(client.__file__)
CLIENT, SCRIPT, BUNDLE = "rewardlab_client.py", "train.py", "rewardlab-training.zip"
_BUNDLED = (CLIENT, SCRIPT, "train.jsonl", "train.parquet")  # a glob must find no held-out task


def tasks_of(version: Version, split: Split) -> QuerySet[VersionTask]:
    return TaskFilter(split=split).to_run(version)


def reasons_not_to_train(version: Version) -> list[str]:
    """Why it cannot be trained on, if there is a reason."""
    found = judges.connection_problems(version.environment.project, version.reward.spec)
    if not tasks_of(version, "train").exists():
        found.append("It has no training task.")
    if not version.reward.spec.parts:
        found.append("Its reward has no parts yet.")
    try:
        launching.check_gradable(version)
    except InputError as error:
        found.append(str(error))
    return found


def _has_stages(version: Version) -> bool:
    return version.harness.uses_workspace and bool(task_store.first_with(version, "stages"))


def is_interactive(version: Version) -> bool:
    """Whether its episodes have tools or a user."""
    harness = version.harness
    has_turns = harness.tool_specs or harness.has_instances or harness.answers_replies
    return bool(has_turns) or _has_stages(version)


def version_facts(version: Version) -> dict[str, Any]:
    """All that a client needs to know of a version."""
    harness, reward = version.harness, version.reward.spec
    return {
        "name": version.environment.name,
        "parts": [part.name for part in reward.parts],
        "ranks_groups": reward.reads_groups,
        "tools": [vars(tool) for tool in (*harness.tool_specs, *served_tools.of(version))],
        "has_user": harness.answers_replies or _has_stages(version),
        "max_turns": harness.max_turns,
        "max_tokens": harness.max_tokens,
    }


class Downloads(ABC):
    """The files for one environment, or for a suite."""

    @abstractmethod
    def versions(self) -> list[Version]: ...

    @abstractmethod
    def pinned(self) -> dict[str, Any]:
        """The client's settings."""

    @abstractmethod
    def rows(self, split: Split) -> Iterator[tuple[Version, dict[str, Any]]]:
        """Targets and hidden files stay here."""

    def open(self, name: str) -> IO[bytes]:
        writers = self._writers()
        if name not in writers:
            raise InputError(f"There is no file {quoted(name)}. Files: {', '.join(writers)}.")
        return temporary_file(writers[name])

    def _writers(self) -> dict[str, Callable[[IO[bytes]], object]]:
        return {
            BUNDLE: self._write_bundle,
            CLIENT: lambda file: file.write(self._client().encode()),
            SCRIPT: lambda file: file.write((KIT / SCRIPT).read_bytes()),
            "train.jsonl": lambda file: write_jsonl(file, self._rows_for_trl("train")),
            "train.parquet": lambda file: self._write_for_verl(file, "train"),
            "held_out.jsonl": lambda file: write_jsonl(file, self._rows_for_trl("held_out")),
            "held_out.parquet": lambda file: self._write_for_verl(file, "held_out"),
        }

    def _write_bundle(self, file: IO[bytes]) -> None:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as bundle:
            for name in _BUNDLED:
                with bundle.open(name, "w", force_zip64=name not in (CLIENT, SCRIPT)) as member:
                    self._writers()[name](member)

    def _client(self) -> str:
        line = f"PINNED: dict[str, Any] = {pformat(self.pinned(), sort_dicts=False, width=200)}"
        return re.sub("(?m)^PINNED: .*$", lambda _: line, CLIENT_SOURCE.read_text("utf-8"))

    def _rows_for_trl(self, split: Split) -> Iterator[dict[str, Any]]:
        rows = (row for _, row in self.rows(split))
        return map(with_prompt_in_parts, rows) if self._has_images() else rows

    def _has_images(self) -> bool:
        shown = '"type":"image_url"'
        return any(v.entries.filter(stored__rest__regex=shown).exists() for v in self.versions())

    def _write_for_verl(self, file: IO[bytes], split: Split) -> None:
        import pyarrow as arrow  # slow to import

        def texts(*names: str) -> list[Any]:
            return [(name, arrow.string()) for name in names]

        extra = [*texts("split", "task", "digest"), ("index", arrow.int64())]
        extra += texts("environment") if "suite" in self.pinned() else []
        image = arrow.struct([*texts("image"), ("bytes", arrow.binary())])
        schema = arrow.schema(
            [
                *texts("data_source", "ability"),
                ("prompt", arrow.list_(arrow.struct(texts("role", "content")))),
                ("reward_model", arrow.struct(texts("style", "ground_truth"))),
                ("extra_info", arrow.struct(extra)),
                *([("images", arrow.list_(image))] if self._has_images() else []),
            ]
        )
        rows = (
            {
                "data_source": f"rewardlab/{version.environment_id}",
                "ability": version.environment.name,
                "prompt": [_for_verl(message) for message in text_calls.in_text(row["prompt"])],
                "images": [_image_for_verl(url) for url in prompts.image_urls(row["prompt"])],
                "reward_model": {
                    "style": "rule",
                    "ground_truth": jsondata.dump({"task": row["task"]}),
                },
                "extra_info": {**row, "index": index},
            }
            for index, (version, row) in enumerate(self.rows(split))
        )
        write_arrow(file, schema, rows)


@dataclass(frozen=True)
class TrainerDownloads(Downloads):
    version: Version
    url: str  # at which the one who asks reaches us
    keep_share: float = 1

    def versions(self) -> list[Version]:
        return [self.version]

    def pinned(self) -> dict[str, Any]:
        return {
            "url": self.url,
            "environment": self.version.environment_id,
            "version": self.version.number,
            "keep_share": self.keep_share,
        }

    def rows(self, split: Split) -> Iterator[tuple[Version, dict[str, Any]]]:
        for entry in tasks_of(self.version, split).select_related("stored").iterator():
            yield self.version, dataset_row(self.version.harness, entry.stored.task)


def _for_verl(message: chat.Message) -> chat.Message:
    text = "".join(part.get("text", "<image>") for part in prompts.parts_of(message))
    return {"role": message["role"], "content": text}


def _image_for_verl(url: str) -> dict[str, Any]:
    if images.is_remote(url):
        return {"image": url}
    return {"bytes": base64.b64decode(images.split_data_url(url)[1])}
