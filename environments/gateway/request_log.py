"""An agent's requests as it sent them, without storing the history again in each one.

A record has a `number`, a `protocol`, and whatever else its maker gives, such as an `error`. Its
`body`, and its `tokens` if the server gave them, are stored as changes to an earlier record's.
"""

from collections.abc import Iterable
from typing import Any

from environments.trajectory import Step

Record = dict[str, Any]

_COMPACTED = ("body", "tokens")
_CANDIDATES = 16  # of the latest records, among which a new one looks for its base


class RequestLog:
    def __init__(self, stored: Iterable[Record] = ()) -> None:
        self.records: dict[int, Record] = {}  # whole, and by number. They share what is equal
        for record in sorted(stored, key=lambda record: record["number"]):
            self.load(record)

    @classmethod
    def of_steps(cls, steps: Iterable[Step]) -> "RequestLog":
        return cls(
            {**record, "step": number}
            for number, step in enumerate(steps, 1)
            for record in step.requests or ()
        )

    def add(self, protocol: str, body: dict[str, Any], **more: Any) -> Record:
        """Gives the record in the form that is stored."""
        stored = self.compacted({"protocol": protocol, "body": body, **more})
        self.load(stored)
        return stored

    def compacted(self, whole: Record) -> Record:
        """As it would be stored as the next one."""
        record: Record = {"number": len(self.records) + 1}
        record |= {key: value for key, value in whole.items() if value is not None}
        body = record["body"]
        latest = [self.records[n] for n in range(1, len(self.records) + 1)[-_CANDIDATES:]]
        base = max(reversed(latest), key=lambda other: _likeness(body, other["body"]), default={})
        for key in record.keys() & _COMPACTED:
            record[key] = _changes(record[key], base.get(key, {}))
        if base:
            record["base"] = base["number"]
        return record

    def load(self, stored: Record) -> None:
        record = dict(stored)
        base = self.records.get(record.pop("base", 0), {})
        for key in record.keys() & _COMPACTED:
            record[key] = _changed(base.get(key, {}), record[key])
        self.records[record["number"]] = record


def _likeness(body: dict[str, Any], other: dict[str, Any]) -> int:
    return sum(_shared_items(value, other.get(key)) for key, value in body.items())


def _shared_items(value: Any, other: Any) -> int:
    """How many items two lists begin with alike."""
    if not (isinstance(value, list) and isinstance(other, list)):
        return 0
    if value[: len(other)] == other:
        return len(other)
    pairs = enumerate(zip(value, other, strict=False))
    return next((place for place, (one, two) in pairs if one != two), len(value))


def _changes(new: dict[str, Any], base: dict[str, Any]) -> dict[str, Any]:
    """For each key: `{}` if it is the same, or else its `value`, after so many items `kept`."""
    changes: dict[str, Any] = {}
    for key, value in new.items():
        if key in base and base[key] == value:
            changes[key] = {}
        elif kept := _shared_items(value, base.get(key)):
            changes[key] = {"kept": kept, "value": value[kept:]}
        else:
            changes[key] = {"value": value}
    return changes


def _changed(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    new = {}
    for key, change in changes.items():
        if "kept" in change:
            new[key] = base.get(key, [])[: change["kept"]] + change["value"]
        else:
            new[key] = change["value"] if change else base.get(key)
    return new
