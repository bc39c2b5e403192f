"""YAML 1.2 files, validated so that a complaint names the line."""

import io
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, events, nodes
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.representer import SafeRepresenter

from environments.common import jsondata, limits
from environments.common.errors import InputError, Location, describe, errors_at, first_problem
from environments.formats.tables.base import read_lines

Model = TypeVar("Model", bound=BaseModel)
Prepare = Callable[[Any], Any]

_MAX_VALUES = 200_000  # with aliases written out
_CHARS_A_VALUE = 1000  # a long text counts as several


class _Constructor(SafeConstructor):
    """YAML 1.2 has no dates: 2026-01-02 is text."""

    def construct_document(self, node: Any) -> Any:
        for row in node.value if isinstance(node, nodes.SequenceNode) else ():
            for name, cell in row.value if isinstance(row, nodes.MappingNode) else ():
                if _would_lose_zeros(name.value, cell):
                    cell.tag = "tag:yaml.org,2002:str"
        return super().construct_document(node)


def _would_lose_zeros(column: Any, cell: Any) -> bool:
    """In a list of rows, a code such as 007 and a target such as 1.10 stay as they were typed."""
    pattern = r"0\d+|-?\d+\.\d+0" if column == "target" else r"0\d+"
    return isinstance(cell, nodes.ScalarNode) and bool(re.fullmatch(pattern, cell.value))


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> Any:
        plain = data.replace("\n", "").isprintable()
        style = None
        if not plain or data[:1].isspace():
            style = '"'
        elif "\n" in data:
            style = "|"
        return self.represent_scalar("tag:yaml.org,2002:str", data, style=style)


_Representer.add_representer(str, _Representer.represent_str)


def load(path: Path, model: type[Model], prepare: Prepare = lambda data: data) -> Model:
    with errors_at(path.name):
        return read(path, model, prepare)


def read(path: Path, model: type[Model], prepare: Prepare = lambda data: data) -> Model:
    """`prepare` gets the data before it is validated. Its `field_error`s get their line too."""
    try:
        text = "".join(read_lines(path, limits.YAML_BYTES))
        _check_bulk(text)
        return model.model_validate(prepare(parse(text)))
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror})") from error
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or str(error).partition("\n")[0]
        raise InputError(f"line {mark.line + 1}: {cause}" if mark else cause) from error
    except ValidationError as error:
        location, message = first_problem(error)
        line = _line(_yaml().compose(text), location)
        raise InputError(f"line {line}: {describe(location, message)}") from error
    except InputError:
        raise
    except (TypeError, ValueError) as error:  # from a tag such as !!int, or a list as a key
        raise InputError(f"not plain YAML data ({error})") from error


def parse(text: str) -> Any:
    """Plain data, with aliases written out, from a text that `read` has accepted."""
    return jsondata.clean(_yaml().load(text))


def dump(data: Any) -> str:
    yaml, stream = _yaml(), io.StringIO()
    yaml.default_flow_style, yaml.width = False, 1_000_000
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(data, stream)
    return stream.getvalue()


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor, yaml.Representer = _Constructor, _Representer
    return yaml


def _check_bulk(text: str) -> None:
    """Refuse, before anything is built, what is too deep or grows huge through aliases."""
    total = 0.0
    sizes: dict[str, float] = {}
    opened: list[tuple[str, float]] = []
    for event in _yaml().parse(text):
        if isinstance(event, events.ScalarEvent):
            size = 1 + len(event.value) / _CHARS_A_VALUE
            total += size
            sizes[event.anchor] = size
        else:
            total += sizes.get(event.anchor, 1) if isinstance(event, events.AliasEvent) else 1
        if isinstance(event, events.CollectionStartEvent):
            opened.append((event.anchor, total))
            sizes[event.anchor] = math.inf  # were it to hold itself
        elif isinstance(event, events.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = total - start
        line = event.start_mark.line + 1
        if len(opened) > limits.NESTING:
            raise InputError(f"line {line}: nested more than {limits.NESTING} levels deep")
        if total > _MAX_VALUES:
            raise InputError(f"line {line}: more than {_MAX_VALUES:,} values, the limit")


def _line(node: Any, location: Location) -> int:
    """The line of the deepest key or item on the way to `location` that the file has."""
    line = node.start_mark.line if node else 0
    for key in location:
        if isinstance(node, nodes.MappingNode):
            for name, value in node.value:
                if name.value == key:
                    line, node = name.start_mark.line, value
                    break
        elif isinstance(node, nodes.SequenceNode) and key in range(len(node.value)):
            node = node.value[key]
            line = node.start_mark.line
    return int(line) + 1
