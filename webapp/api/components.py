"""Names in the OpenAPI schema. Without this, `Run.State` and `Rollout.State` would share one."""

from typing import Any

from drf_spectacular.contrib.pydantic import PydanticExtension
from drf_spectacular.plumbing import ResolvedComponent
from pydantic.json_schema import CoreModeRef, DefsRef, GenerateJsonSchema


def _name(reference: str) -> str:
    """For example, webapp.runs.models.Run.State:123 becomes RunState."""
    path = reference.partition(":")[0].split(".")
    return "".join(part for part in path if part.lstrip("_")[0].isupper())


class _Naming(GenerateJsonSchema):
    def get_defs_ref(self, core_mode_ref: CoreModeRef) -> DefsRef:
        reference = super().get_defs_ref(core_mode_ref)
        own = core_mode_ref[0]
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
