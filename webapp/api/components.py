"""Names in the OpenAPI schema. Without this, two classes of one name would share one schema."""

from typing import Any

from drf_spectacular.contrib.pydantic import PydanticExtension
from drf_spectacular.plumbing import ResolvedComponent
from pydantic.json_schema import CoreModeRef, DefsRef, GenerateJsonSchema

_owners: dict[str, str] = {}


def _name(reference: str) -> str:
    """Of a class such as "webapp.runs.models.Run.State:123": as much of that as tells it apart."""
    path = reference.partition(":")[0].split(".")
    nested = sum(part[0].isupper() for part in path)
    for length in range(max(1, nested), len(path) + 1):
        name = "".join(part[0].upper() + part[1:] for part in path[-length:])
        if _owners.setdefault(name, ".".join(path)) == ".".join(path):
            break
    return name


class _Naming(GenerateJsonSchema):
    def get_defs_ref(self, core_mode_ref: CoreModeRef) -> DefsRef:
        reference, own = super().get_defs_ref(core_mode_ref), core_mode_ref[0]
        if "[" not in own:
            self._prioritized_defsref_choices[reference] = [DefsRef(_name(own)), reference]
        return reference


class Components(PydanticExtension):  # type: ignore[no-untyped-call]
    priority = 1

    def get_name(self, auto_schema: Any, direction: Any) -> str:
        super().get_name(auto_schema, direction)  # type: ignore[no-untyped-call]
        return _name(f"{self.target.__module__}.{self.target.__qualname__}")

    def map_serializer(self, auto_schema: Any, direction: Any) -> Any:
        schema = self.target.model_json_schema(
            ref_template="#/components/schemas/{model}",
            schema_generator=_Naming,
            mode="serialization",
        )
        for name, own in schema.pop("$defs", {}).items():
            component = ResolvedComponent(name, ResolvedComponent.SCHEMA, own, name)  # type: ignore[no-untyped-call]
            auto_schema.registry.register_on_missing(component)
        return schema
