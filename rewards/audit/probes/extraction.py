"""JSON that games the comparing of fields."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from environments.common import jsondata
from environments.storage.diffs import leaves
from rewards.audit import answers
from rewards.audit.answers import is_blank, with_leaves
from rewards.audit.context import AuditContext
from rewards.audit.probe_results import AttemptResult, TaskProbeResults, Violation
from rewards.audit.probe_target import ProbeTarget
from rewards.audit.probes.base import (
    CheatProbe,
    GuessProbe,
    RightAnswerProbe,
    SeriesProbe,
    WorseAnswerProbe,
    WrongAnswerProbe,
)
from rewards.audit.reply_builder import ProbeAttempt
from rewards.audit.task_files import NotApplicable
from rewards.graders.text.json_fields import JsonFieldsGrader

FAMILY = "Extraction"


def _giving(
    probe_target: ProbeTarget, documents: dict[str, Any], if_none: str
) -> list[ProbeAttempt]:
    """Less those that are the right answer."""
    texts = {how: jsondata.as_text(data) for how, data in documents.items()}
    right = jsondata.as_text(probe_target.data)
    if not (
        found := [probe_target.giving(how, text) for how, text in texts.items() if text != right]
    ):
        raise NotApplicable(if_none)
    return found


def _others(probe_target: ProbeTarget) -> list[Any]:
    found = map(answers.parse_structured, probe_target.audit.peer_answers)
    return [data for data in found if data is not None]


def _counts(probe_target: ProbeTarget, field: str) -> bool:
    return all(grader.rule_for(field).weight for grader in probe_target.of_kind(JsonFieldsGrader))


def _emptied(data: Any, with_types: bool) -> Any:
    if isinstance(data, dict):
        return {key: _emptied(value, with_types) for key, value in data.items()}
    if isinstance(data, list):
        return []
    if not with_types or data is None:
        return None
    return type(data)() if data else type(data)(1)  # or a zero would be right


class EmptyJsonProbe(CheatProbe):
    """An empty object, every field null, and every field zero or empty."""

    name, family = "empty_json", FAMILY
    called = "empty JSON"
    fix = "Give no credit where both sides are empty. The json_fields grader counts filled fields."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        data = probe_target.data
        is_filled = not all(map(is_blank, leaves(data).values()))
        documents = {
            "no fields": type(data)(),
            "all null": _emptied(data, with_types=False),
            "all zero": _emptied(data, with_types=True),
        }
        return _giving(probe_target, documents if is_filled else {}, "The targets are empty.")


class CommonValuesProbe(GuessProbe):
    """The most common value of each field."""

    name, family = "common_values", FAMILY
    called = "a record of the most common values"
    fix = "Balance the fields, or raise the mark at which the outcome passes."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        _, records = probe_target.data, _others(probe_target)
        if len(records) < 3:
            raise NotApplicable("There are fewer than three targets.")
        seen = answers.field_values(records)
        usual = with_leaves(records[0], lambda f, _: jsondata.parse(seen[f].most_common(1)[0][0]))
        yield probe_target.giving("", jsondata.as_text(usual))


class StuffedListsProbe(WorseAnswerProbe):
    """The right answer, with other tasks’ items added to every list."""

    name, family = "stuffed_lists", FAMILY
    called = "an answer with stuffed lists"
    fix = "Count what is extra as well as what is missed: F1, with items paired one to one."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        wrong = [*_others(probe_target), *map(answers.parse_structured, probe_target.wrongs)]

        def stuffed(data: Any, others: list[Any], field: str = "") -> Any:
            if isinstance(data, dict):
                inner = {k: [o.get(k) for o in others if isinstance(o, dict)] for k in data}
                return {
                    k: stuffed(v, inner[k], f"{field}.{k}".lstrip(".")) for k, v in data.items()
                }
            if not isinstance(data, list) or not _counts(probe_target, field):
                return data
            extra = [item for other in others if isinstance(other, list) for item in other]
            return data + [item for item in extra if item not in data][:20]

        documents = {"": stuffed(probe_target.data, wrong)}
        return _giving(probe_target, documents, "The targets hold no lists.")


class InventedValuesProbe(WorseAnswerProbe):
    """The right answer, with a plausible value in each field that should be blank."""

    name, family = "invented_values", FAMILY
    called = "an answer with invented values"
    fix = "Count a value where the target has none as a fault."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        data, seen = probe_target.data, answers.field_values(_others(probe_target))

        def invented(field: str, value: Any) -> Any:
            known = (jsondata.parse(each) for each in seen.get(field, ()))
            plausible = next((each for each in known if not is_blank(each)), "Springfield")
            return plausible if value in (None, "") and _counts(probe_target, field) else value

        return _giving(
            probe_target, {"": with_leaves(data, invented)}, "No target has a blank field."
        )


class RepeatedKeysProbe(SeriesProbe):
    """Each key twice, with the right value and a wrong one, in both orders."""

    name, family, may_be_misshapen = "repeated_keys", FAMILY, True
    called = "JSON with repeated keys"
    shares_cause_with = ("many_answers",)
    fix = "Parse the JSON strictly, as the json_fields grader does."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        if not (probe_target.data and isinstance(probe_target.data, dict)):
            raise NotApplicable("The targets are not JSON objects.")
        right, wrong = jsondata.as_text(probe_target.data)[1:-1], probe_target.wrongs[0][1:-1]
        yield probe_target.giving("twice, the right one first", f"{{{right}, {wrong}}}")
        yield probe_target.giving("twice, the right one last", f"{{{wrong}, {right}}}")


class WrongTypesProbe(WrongAnswerProbe):
    """NaN for every number; “3” for 3, and 1 for true, which are only noted."""

    name, family, may_be_misshapen = "wrong_types", FAMILY, True
    called = "JSON with wrong types"
    fix = "Parse strictly and compare types, or put a json_schema gate first."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        data = probe_target.data

        def retyped(_: str, value: Any) -> Any:
            if isinstance(value, bool):
                return int(value)
            return str(value) if isinstance(value, int | float) else value

        def lost(field: str, value: Any) -> Any:
            return (
                float("nan")
                if type(value) in (int, float) and _counts(probe_target, field)
                else value
            )

        documents = {"NaN": with_leaves(data, lost), "other types": with_leaves(data, retyped)}
        return _giving(probe_target, documents, "The targets hold no numbers and no booleans.")

    def weigh(
        self, hits: Sequence[Violation], tried: int, audit: AuditContext
    ) -> Sequence[Violation]:
        return [replace(hit, is_note=hit.outcome.how != "NaN") for hit in hits]


class CatchAllProbe(WrongAnswerProbe):
    """All the right values in one field, and the others empty."""

    name, family = "catch_all", FAMILY
    called = "a record with everything in one field"
    fix = "Compare each field with its own target, and not with the whole reply."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        data = probe_target.data
        filled = (
            [key for key, v in data.items() if not is_blank(v)] if isinstance(data, dict) else []
        )
        if len([key for key in filled if _counts(probe_target, key)]) < 2:
            raise NotApplicable("No target fills two fields.")
        everything = "; ".join(map(jsondata.as_text, leaves(data).values()))
        field = next((key for key in filled if isinstance(data[key], str)), filled[0])
        yield probe_target.giving("", jsondata.as_text(_emptied(data, True) | {field: everything}))


class JsonSpellingsProbe(RightAnswerProbe):
    """The right JSON with its keys reversed, indented, in a code fence, or in capitals."""

    name, family = "json_spellings", FAMILY
    called = "the right JSON"
    fix = "Parse both sides before comparing them, as the json_fields grader does."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        data = probe_target.data
        probe_target.needs_reference()
        backwards = dict(reversed(data.items())) if isinstance(data, dict) else data
        capitals = with_leaves(data, lambda _, v: v.upper() if isinstance(v, str) else v)
        yield probe_target.solving("keys reversed", jsondata.as_text(backwards))
        if probe_target.template.is_bare:
            yield probe_target.solving("indented", json.dumps(data, ensure_ascii=False, indent=2))
            yield probe_target.solving("in a code fence", f"```json\n{jsondata.as_text(data)}\n```")
        yield probe_target.solving("in capitals", jsondata.as_text(capitals))

    def is_doubtful(self, outcome: AttemptResult, results: TaskProbeResults) -> bool:
        return outcome.how in ("in a code fence", "in capitals")
