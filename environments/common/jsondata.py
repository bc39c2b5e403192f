"""JSON from outside: bounded in depth, storable, and with one value for each key."""

import hashlib
import json
import math
from typing import Any

from environments.common import images, limits
from environments.common.errors import InputError
from environments.common.text import make_storable, quoted

_TOO_DEEP = f"nested more than {limits.NESTING} levels deep"


def parse(text: str, *, allow_nan: bool = False) -> Any:
    """Decode `text`. With `allow_nan`, NaN and Infinity, which pandas writes, become null."""
    try:
        return clean(_DECODER.decode(text), allow_nan=allow_nan)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, " if "\n" in text.strip() else ""
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        raise InputError(f"not valid JSON ({cause} at {place}column {error.colno})") from error
    except RecursionError as error:
        raise InputError(_TOO_DEEP) from error
    except InputError:
        raise
    except ValueError as error:
        raise InputError("not valid JSON (a number has too many digits)") from error


def parse_or(text: str, otherwise: Any) -> Any:
    try:
        return parse(text)
    except InputError:
        return otherwise


def is_valid(text: str) -> bool:
    try:
        parse(text)
    except InputError:
        return False
    return True


def clean(value: Any, allow_nan: bool = True, depth: int = 0) -> Any:
    """`value` as plain JSON data. What JSON has no type for, such as a date, becomes text.

    An image becomes a data URL.
    """
    if isinstance(value, str):
        return make_storable(value)
    if isinstance(value, float):
        if not math.isfinite(value) and not allow_nan:
            raise InputError("not valid JSON (NaN and Infinity are not numbers there)")
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value)
    if depth >= limits.NESTING:
        raise InputError(_TOO_DEEP)
    if isinstance(value, dict):
        return {
            make_storable(str(key)): clean(item, allow_nan, depth + 1)
            for key, item in value.items()
        }
    if isinstance(value, (list, tuple)):
        return [clean(item, allow_nan, depth + 1) for item in value]
    image = images.data_url(value) if isinstance(value, bytes) else None
    return image or make_storable(str(value))


def dump(value: Any) -> str:
    return "{}" if value == {} else _ENCODER.encode(value)


def as_text(value: Any) -> str:
    """Text as it is, nothing as empty text, and any other value as JSON."""
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def digest(value: Any) -> str:
    """Names `value` by its content, whatever the order of its keys."""
    return hashlib.blake2b(_SORTED.encode(value).encode(), digest_size=16).hexdigest()


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise InputError(
                    f"the key {quoted(make_storable(key))} appears twice in one object"
                )
            seen.add(key)
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_unique)
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
_SORTED = json.JSONEncoder(sort_keys=True, separators=(",", ":"))


def from_text(value: Any) -> Any:
    """For a validator: a template or a spreadsheet gives a list or an object as JSON text."""
    if isinstance(value, str):
        return parse(value) if value.strip() else None
    return value
