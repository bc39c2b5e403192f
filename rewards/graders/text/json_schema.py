from collections.abc import Hashable, Iterator
from fractions import Fraction
from itertools import islice
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from environments.common import jsondata
from environments.common.config import Config
from environments.common.errors import field_error
from environments.common.process_pool import pause_time_limit
from environments.common.text import excerpt
from environments.tasks import Task
from environments.trajectory import Trajectory
from rewards.graders.base import TextGrader
from rewards.measurement import Measurement, measured
from rewards.parsing.structured.json_values import find_json

MAX_FAULTS = 100  # among which the most telling one is chosen


class SchemaKey(Config):
    name: str = Field(min_length=1)
    type: Literal["string", "number", "integer", "boolean", "array", "object"] = "string"
    presence: Literal["required", "may be null", "optional"] = "required"


class JsonSchemaGrader(TextGrader):
    """1 if the answer is JSON of the right shape. List its keys, or give a JSON Schema."""

    type = "json_schema"
    code_version = 2
    checks_format = True

    keys: list[SchemaKey] = Field([], description="With no keys and no schema, any JSON passes.")
    list_of_objects: bool = Field(False, title="A list of such objects")
    allow_other_keys: bool = False
    json_only: bool = Field(False, title="No text or code fence around it")
    schema_: dict[str, Any] | None = Field(
        None, alias="schema", title="JSON Schema", description="In place of the keys."
    )

    @field_validator("schema_")
    @classmethod
    def _is_schema(cls, schema: dict[str, Any] | None) -> dict[str, Any] | None:
        if schema is not None:
            library = _library()
            try:
                library.validators.validator_for(schema).check_schema(schema)
            except (library.SchemaError, TypeError, AttributeError) as error:
                cause = excerpt(getattr(error, "message", "$schema should be text"), 150)
                raise ValueError(f"not a JSON Schema: {cause}") from error
            _check_references(schema)
        return schema

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.keys and self.schema_ is not None:
            raise field_error((("schema",), "give keys or a schema, not both"))
        return self

    def grade(self, task: Task, trajectory: Trajectory) -> Measurement:
        answer = self.answer(trajectory)
        value = find_json(answer)
        if self.json_only and not jsondata.is_valid(answer):
            return measured(0, "There is text or a code fence around the JSON.")
        faults = _checker(self._schema()).iter_errors(value)
        fault = _library().exceptions.best_match(islice(faults, MAX_FAULTS))
        shown = jsondata.as_text(value)
        if fault:
            return measured(0, f"At {fault.json_path}: {excerpt(fault.message, 200)}.", shown)
        return measured(1, "The JSON has the right shape.", shown)

    def _schema(self) -> dict[str, Any]:
        if self.schema_ is not None:
            return self.schema_
        record: dict[str, Any] = {"type": "object"} if self.keys or self.list_of_objects else {}
        if self.keys:
            record["properties"] = {
                key.name: {"type": key.type if key.presence == "required" else [key.type, "null"]}
                for key in self.keys
            }
            record["required"] = [key.name for key in self.keys if key.presence != "optional"]
            record["additionalProperties"] = self.allow_other_keys
        return {"type": "array", "items": record} if self.list_of_objects else record


def _checker(schema: dict[str, Any]) -> Any:
    library = _library()
    import referencing

    def multiple_of(checker: Any, step: float, value: Any, _schema: Any) -> Iterator[Any]:
        """In decimals: as floats, 19.99 is no multiple of 0.01."""
        if checker.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
            yield library.ValidationError(f"{value} is not a multiple of {step}")

    def unique_items(checker: Any, is_wanted: bool, value: Any, _schema: Any) -> Iterator[Any]:
        """The library compares every pair of objects."""
        is_list = checker.is_type(value, "array")
        if is_wanted and is_list and len(set(map(_hashable, value))) < len(value):
            yield library.ValidationError("the list has an item twice")

    own = {"multipleOf": multiple_of, "uniqueItems": unique_items}
    kind = library.validators.validator_for(schema)
    # An empty registry: the default one would fetch any address that a $ref names.
    return library.validators.extend(kind, own)(schema, registry=referencing.Registry())


def _hashable(value: Any) -> Hashable:
    """Equal where JSON Schema finds values equal: 1 is 1.0, but not true."""
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return "list", *map(_hashable, value)
    return isinstance(value, bool), value


def _check_references(schema: dict[str, Any]) -> None:
    """Now, or only the replies that reach a broken one would go unscored."""
    import referencing.exceptions
    import referencing.jsonschema

    def check(resource: Any, resolver: Any) -> None:
        resolver = resolver.in_subresource(resource)
        if isinstance(resource.contents, dict) and "$ref" in resource.contents:
            try:
                resolver.lookup(resource.contents["$ref"])
            except referencing.exceptions.Unresolvable as error:
                raise ValueError(
                    f"refers to {resource.contents['$ref']}, which is not in it"
                ) from error
        for inner in resource.subresources():
            check(inner, resolver)

    dialect = referencing.jsonschema.specification_with(
        schema.get("$schema", ""), default=referencing.jsonschema.DRAFT202012
    )
    root = dialect.create_resource(schema)
    check(root, referencing.Registry().resolver_with_root(root))


def _library() -> Any:
    with pause_time_limit():
        import jsonschema
    return jsonschema
