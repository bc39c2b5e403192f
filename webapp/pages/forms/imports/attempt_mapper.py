"""Mapping a file's columns to recorded attempts."""

from typing import Any

from environments.common.errors import InputError
from environments.tasks import prompt_digest
from webapp.catalog import recordings
from webapp.imports.tables import uploads
from webapp.pages.forms.imports.mapper import ColumnMapper

_REPLY_NAMES = {
    *("completion", "completions", "messages", "response", "responses", "reply"),
    *("solution", "output", "prediction", "generation", "llm_completion"),
}


class AttemptMapper(ColumnMapper):
    ways = (("task", "By its id, in the column"), ("prompt", "By its prompt, in the column"))

    def suggest(self) -> dict[str, Any]:
        matcher = recordings.get_matcher(self.version)
        prompt = next((p for p in self.paths if matcher.knows_prompt(self._sample(p))), "")
        task = self._first("task task_id id")
        known = bool(task) and self._sample(task) in matcher.prompts
        if known and prompt:  # the ids may be another file's, which the environment had first
            known = matcher.prompts[self._sample(task)] == prompt_digest(self._sample(prompt))
        match = f"prompt:{prompt}" if prompt else ""
        if known:
            match = f"task:{task}"
        replies = [path for path in self.paths if path.rpartition(".")[2] in _REPLY_NAMES]
        if "llm_completion" in replies:  # beside it, a plain “completion” is the gold answer
            replies = ["llm_completion"]
        label = self._first("label model")
        literal = "task" in self.paths and self._first("calls files")
        return {
            "literal": literal,
            "match": match,
            "replies": replies,
            "label": label,
            "name": self.upload.name,
        }

    def options(self) -> uploads.AttemptImport:
        if self.choices.get("literal"):
            return uploads.AttemptImport(name=self.choices.get("name", ""))
        if not self.choices.get("replies"):
            raise InputError("Tick the columns that hold replies.")
        by, _, column = self.choices.get("match", "").partition(":")
        mapping = {"replies": self.choices["replies"], "label": self.choices.get("label") or None}
        mapping["file"] = self.choices.get("file", "").strip() or None
        mapping |= {by: column} if by in ("task", "prompt") else {}
        return uploads.AttemptImport.model_validate(
            {"mapping": mapping, "name": self.choices.get("name", "")}
        )
