"""The reward editor's form. The whole draft travels in it."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from inspect import getdoc
from typing import Any, Self

from django.core import signing
from django.http import QueryDict

from environments.code import Code
from environments.common.errors import InputError
from environments.common.text import excerpt
from rewards.analysis.reward_warnings import SuggestedFix
from rewards.grader_spec import GraderSpec
from rewards.graders import grader_types
from rewards.graders.base import Grader
from rewards.graders.judges.base import ModelGrader
from rewards.spec import Part, Reward
from webapp.accounts.connections import list_connections
from webapp.accounts.models import Connection
from webapp.catalog.models import Version
from webapp.pages.forms.base import Form, choose
from webapp.pages.forms.controls import (
    Control,
    ControlBuilder,
    Draft,
    add_row,
    config_fields,
    read,
    read_grader,
    row_count,
)

_UNDO_SALT = "removed reward part"
_CODE = tuple(Code.model_fields)


@dataclass
class PartCard:
    index: int
    name: str
    type: str
    about: str
    gist: str
    is_open: bool
    fields: dict[str, Control]
    grader: dict[str, Control]
    is_judge: bool
    code_of: tuple[int, str] | None = None  # the earlier part that shows the file of this one


@dataclass
class RemovedPart:
    """All that Undo needs to put a part back. It travels in the form, signed."""

    index: int
    part: Draft
    dependants: list[int]  # the parts that counted only if it passed, by their former position
    was_outcome: bool

    @property
    def name(self) -> str:
        return str(self.part.get("name", ""))

    @property
    def signed(self) -> str:
        return signing.dumps(asdict(self), salt=_UNDO_SALT, compress=True)

    @classmethod
    def from_signed(cls, signed: str) -> Self:
        try:
            return cls(**signing.loads(signed, salt=_UNDO_SALT))
        except signing.BadSignature as error:
            raise InputError("That part can no longer be put back.") from error


class RewardForm(Form):
    """In the draft, `only_if` and `outcome` hold a part's position, so that renaming is safe."""

    def __init__(self, version: Version, draft: Draft, opened: set[int]) -> None:
        super().__init__()
        self.version = version
        self.draft = draft
        self.opened = opened
        self.parts: list[Draft] = draft["parts"]
        self.removed: list[RemovedPart] = []  # the latest last

    @classmethod
    def saved(cls, version: Version, instead: Reward | None = None) -> Self:
        reward = instead or version.reward.spec
        draft = reward.plain()
        for holder, key in _references(draft):
            holder[key] = str(reward.index(holder[key]))
        return cls(version, draft, set())

    @classmethod
    def typed(cls, version: Version, typed: QueryDict) -> Self:
        count = row_count(typed, "parts")
        parts = [_read_part(typed, f"parts.{index}.") for index in range(count)]
        opened = {index for index in range(count) if typed.get(f"parts.{index}.@open")}
        _share_edits_of_files(parts, typed)
        return cls(version, {**read(Reward, typed, skip=["parts"]), "parts": parts}, opened)

    def act(self, typed: QueryDict) -> None:
        verb, _, subject = typed.get("action", "").partition(":")
        self.removed = [RemovedPart.from_signed(each) for each in typed.getlist("removed")]
        if verb == "add-part" and subject in grader_types():
            self._add(subject)
        elif verb == "remove-part" and subject in map(str, range(len(self.parts))):
            self._remove(int(subject))
        elif verb == "restore-part" and self.removed:
            self._restore(self.removed.pop())
        elif verb == "fix":
            self._fix(SuggestedFix.model_validate_json(subject))
        else:
            add_row(self.draft, typed)

    def _fix(self, fix: SuggestedFix) -> None:
        names = [part.get("name", "").strip() for part in self.parts]
        for part, name in zip(self.parts, names, strict=True):
            for key, value in fix.changes.get(name, {}).items():
                if key == "only_if":
                    part[key] = str(names.index(value)) if value in names else None
                elif key in ("weight", "role"):
                    part[key] = value

    def grader(self, position: str) -> GraderSpec:
        index = self._position(position)
        if index is None:
            raise InputError("There is no such part.")
        return GraderSpec.model_validate(self.parts[index]["grader"])

    @cached_property
    def connections(self) -> list[Connection]:
        return list(list_connections(self.version.environment.project))

    def _add(self, type_: str) -> None:
        taken = {part.get("name") for part in self.parts}
        names = (f"{type_} {number}".removesuffix(" 1") for number in range(1, len(taken) + 2))
        self.opened = {len(self.parts)}
        name = next(name for name in names if name not in taken)
        fed = (
            {s.key for s in config_fields(grader_types()[type_])}
            & {"options"}
            & {*self.version.columns}
        )
        grader = {"type": type_, **{key: {"column": key} for key in fed}}  # the mapper made it
        grader |= {
            s.key: s.hint("sample")
            for s in config_fields(grader_types()[type_])
            if s.hint("sample")
        }
        if issubclass(grader_types()[type_], ModelGrader) and self.connections:
            grader |= {"connection": self.connections[0].name, "model": self.connections[0].model}
        self.parts.append({"name": name, "grader": grader})

    def _remove(self, index: int) -> None:
        dependants = [n for n, part in enumerate(self.parts) if part.get("only_if") == str(index)]
        was_outcome = self.draft.get("outcome") == str(index)
        self.removed.append(RemovedPart(index, self.parts.pop(index), dependants, was_outcome))
        self.opened = {other - (other > index) for other in self.opened if other != index}
        for holder, key in _references(self.draft):
            position = self._position(holder[key], spare=1)
            if position in (None, index):
                del holder[key]
            elif position is not None:
                holder[key] = str(position - (position > index))

    @property
    def freed_parts(self) -> list[str]:
        """The names of those that lost their condition with the part that was removed last."""
        last = self.removed[-1]
        positions = [position - (position > last.index) for position in last.dependants]
        freed = [part for n, part in enumerate(self.parts) if n in positions]
        return [part.get("name", "") for part in freed if not part.get("only_if")]

    def _restore(self, removed: RemovedPart) -> None:
        """What was edited since the removal stays."""
        index = min(removed.index, len(self.parts))
        for holder, key in _references(self.draft):
            position = self._position(holder[key])
            if position is not None:
                holder[key] = str(position + (position >= index))
        self.opened = {other + (other >= index) for other in self.opened}
        self.parts.insert(index, removed.part)
        for position, part in enumerate(self.parts):
            if position in removed.dependants and not part.get("only_if"):
                part["only_if"] = str(index)
        if removed.was_outcome and not self.draft.get("outcome"):
            self.draft["outcome"] = str(index)

    def _position(self, text: str, spare: int = 0) -> int | None:
        return int(text) if text in map(str, range(len(self.parts) + spare)) else None

    def reward(self) -> Reward:
        named = {**self.draft, "parts": [dict(part) for part in self.parts]}
        for holder, key in _references(named):
            position = self._position(holder[key])
            holder[key] = None if position is None else self.parts[position].get("name")
        return Reward.model_validate(named)

    def problems(self) -> list[str]:
        """Each error, under the names that the page uses."""
        named = [("", control) for control in self.fields.values()]
        for card in self.cards:
            controls = [*card.fields.values(), *card.grader.values()]
            controls += [
                each for c in controls if c.kind == "graders" for each in c.children.values()
            ]
            controls += [
                cell for control in controls for row in control.rows for cell in row.values()
            ]
            named += [(f"{card.name or 'Unnamed part'} · ", control) for control in controls]
        marked = [f"{part}{each.label}: {each.error}" for part, each in named if each.error]
        return marked + self.unplaced

    def _names(self) -> list[tuple[int, str]]:
        return [(index, part.get("name", "(unnamed)")) for index, part in enumerate(self.parts)]

    def build(self) -> dict[str, Control]:
        _ = self.cards
        fields = self.builder.controls(Reward, self.draft, skip=["parts"])
        choose(fields["outcome"], [("", "The first positive score"), *self._names()])
        fields["outcome"].help = "Success, and so pass@k, is this part and every gate passing."
        return fields

    @cached_property
    def cards(self) -> list[PartCard]:
        return [self._card(index, part) for index, part in enumerate(self.parts)]

    def _card(self, index: int, part: Draft) -> PartCard:
        prefix = f"parts.{index}."
        kind = grader_types()[part["grader"]["type"]]
        with_columns = replace(self.builder, columns=self.version.columns)
        grader = with_columns.controls(kind, part["grader"], f"{prefix}grader.")
        if is_judge := issubclass(kind, ModelGrader):
            names = [*(each.name for each in self.connections), grader["connection"].value]
            choose(grader["connection"], [(n, n or "The only one") for n in dict.fromkeys(names)])
            grader["connection"].help = ""
        fields = self.builder.controls(Part, part, prefix, skip=["grader"])
        others = [(n, f"if {name} passes") for n, name in self._names() if n != index]
        choose(fields["only_if"], [("", "always"), *others])
        fields["only_if"].label = "Counts"
        fields["type"] = Control("select", f"{prefix}type", "Grader", value=kind.type)
        fields["type"].choices = [(name, name) for name in grader_types()]
        for name in ("role", "weight", "only_if"):
            fields[name].help = ""
        is_open = index in self.opened or any(name.startswith(prefix) for name in self.errors)
        about = " ".join((getdoc(kind) or "").split())
        gist = _gist(kind, grader) or about
        name = part.get("name", "")
        card = PartCard(index, name, kind.type, about, gist, is_open, fields, grader, is_judge)
        if issubclass(kind, Code) and part["grader"].get("file"):
            alike = (
                n for n, _ in self._names()[:index] if _code_of(self.parts[n]) == _code_of(part)
            )
            first = next(alike, None)
            if first is not None:
                card.code_of = self._names()[first]
                card.grader = {key: each for key, each in grader.items() if key not in _CODE}
        return card


def _gist(kind: type[Grader], controls: dict[str, Control]) -> str:
    """The settings that are not at their default, on one line."""
    defaults = ControlBuilder({}).controls(kind, {})
    has_file = issubclass(kind, Code) and controls["file"].value
    found = []
    for key, control in controls.items():
        if control.column:
            found.append(f"{control.label}: column {control.column}")
        elif has_file and key in ("source", "include", "setup", "packages"):
            continue
        elif control.rows:
            found.append(f"{control.label}: {len(control.rows)}")
        elif control.kind == "graders":
            inner = _gist(grader_types()[control.value], control.children)
            found += filter(None, [control.value, inner])
        elif control.kind == "slot" and control.value:
            way = dict(control.choices).get(control.value, "")
            found.append(f"{way} {control.children['value'].value}")
        elif control.value != defaults[key].value:
            value: Any = " to ".join(control.value) if control.kind == "pair" else control.value
            shown = {True: "yes", False: "no"}.get(value) or ", ".join(value.split("\n"))
            found.append(f"{control.label}: {shown}")
    return excerpt(" · ".join(found), 160)


def _read_part(typed: QueryDict, prefix: str) -> Draft:
    grader = read_grader(typed, f"{prefix}type", f"{prefix}grader.", "exact")
    hidden = ["only_if"] if typed.get(f"{prefix}role") == "gate" else []
    part = read(Part, typed, prefix, skip=["grader", *hidden])
    return {**part, "grader": grader}


def _share_edits_of_files(parts: list[Draft], typed: QueryDict) -> None:
    """Parts that showed the same file show it once, so its first part speaks for them all."""
    for index, part in enumerate(parts):
        first = typed.get(f"parts.{index}.@code-of", "")
        has_code = issubclass(grader_types()[part["grader"]["type"]], Code)
        if has_code and first in map(str, range(index)):
            shared = read(Code, typed, f"parts.{first}.grader.")
            part["grader"] |= shared


def _code_of(part: Draft) -> Draft:
    return {key: part["grader"].get(key) for key in _CODE}


def _references(draft: Draft) -> list[tuple[dict[str, Any], str]]:
    places = [(draft, "outcome"), *((part, "only_if") for part in draft["parts"])]
    return [(holder, key) for holder, key in places if holder.get(key)]
