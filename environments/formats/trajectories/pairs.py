"""Two replies to one prompt, with which is better: as chosen and rejected, or as PandaLM has it."""

from collections.abc import Iterator
from typing import Any

from pydantic import AliasChoices, Field

from environments.errors import InputError
from environments.formats.trajectories.base import Format, Loose, Record, Remark, Text
from environments.formats.trajectories.conversation import Conversation, joined
from environments.formats.trajectories.sources import Entry, Source
from environments.jsondata import as_text
from environments.text import quoted
from environments.trajectory import Step


class _Row(Loose):
    prompt: Any = Field("", validation_alias=AliasChoices("prompt", "instruction"))
    input: Text = ""
    a: Any = Field("", validation_alias=AliasChoices("chosen", "response1"))
    b: Any = Field("", validation_alias=AliasChoices("rejected", "response2"))
    tools: Any = None
    cmp_key: Text = ""
    idx: Text = ""
    decided_by: Text = ""


class Pairs(Format):
    name = "preference pairs"

    def fits(self, entry: Entry) -> bool:
        return entry.has("chosen", "rejected") or entry.has("response1", "response2")

    def read(self, entry: Entry, source: Source) -> Iterator[Record | Remark]:
        row = _Row.model_validate(entry.value)
        prompt = joined(row.prompt, row.input) if isinstance(row.prompt, str) else row.prompt
        names = row.cmp_key.split("_") if row.cmp_key.count("_") == 1 else ["", ""]
        sides = []
        for reply, name in zip((row.a, row.b), names, strict=True):
            talk = Conversation().set_scene(prompt or []).offer(row.tools)
            if isinstance(reply, list):
                talk.extend(reply)
            else:
                talk.act(Step(as_text(reply)))
            sides.append(Record(talk, policy=name, source_id="reply"))
        if sides[0].talk == sides[1].talk and names[0] == names[1]:
            sides[1].source_id = "the same reply"
        yield from sides
        pair = {"identity": sides[0].identity, "rival_identity": sides[1].identity}
        if entry.has("chosen") and row.decided_by != "reward":
            yield Remark(
                entry.place, {**pair, "verdict": "a", "author": source.name.split("/")[-1]}
            )
        for name, vote in entry.value.items():
            if name.strip().lower().startswith("annotator") and vote not in (None, ""):
                if not (verdict := {"1": "a", "2": "b", "0": "tie"}.get(as_text(vote).strip())):
                    raise InputError(f"{quoted(name)} should be 1, 2, or 0 for a tie")
                marks = {"verdict": verdict, "author": name.strip().lower(), "occasion": row.idx}
                yield Remark(entry.place, pair | marks)
