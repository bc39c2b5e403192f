"""The names that users' programs rely on: routes, API fields, commands, flags and YAML keys.

`python -m tests.public_names` adds today's to the kept list. Do that when you release.
"""

import os
from pathlib import Path

KEPT = Path(__file__).parent / "kept" / "public-names.txt"


def _fields(schema, definitions, seen=()):
    """Each field as its path, such as `parts.grader.type`."""
    if reference := schema.get("$ref"):
        if reference not in seen:
            target = definitions[reference.rpartition("/")[2]]
            yield from _fields(target, definitions, (*seen, reference))
        return
    for name, own in schema.get("properties", {}).items():
        yield name
        yield from (f"{name}.{inner}" for inner in _fields(own, definitions, seen))
    inner = [schema.get("items"), schema.get("additionalProperties")]
    inner += [each for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key, [])]
    for each in inner:
        if isinstance(each, dict):
            yield from _fields(each, definitions, seen)


def _model_fields(model):
    schema = model.model_json_schema()
    return sorted(set(_fields(schema, schema.get("$defs", {}))))


def _api():
    from drf_spectacular.generators import SchemaGenerator

    document = SchemaGenerator().get_schema(public=True)
    definitions = document["components"]["schemas"]
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            names = {f"?{each['name']}" for each in operation.get("parameters", [])}
            for body in (operation.get("requestBody", {}), *operation["responses"].values()):
                for content in body.get("content", {}).values():
                    names |= set(_fields(content["schema"], definitions))
            yield f"{method.upper()} {path}", [operation["operationId"], *sorted(names)]


def _commands():
    from webapp.cli import flags

    parser, _ = flags.build()
    for name, command in parser._subparsers._group_actions[0].choices.items():
        yield (
            f"rewardlab {name}",
            [flag for each in command._actions for flag in each.option_strings],
        )


def current():
    """For each route, command or format, the names within it."""
    from environments.tasks import Task
    from rewards.folder import Manifest
    from rewards.graders import grader_types
    from webapp.pages import urls

    return {
        "pages": sorted(f"/{each.pattern}" for each in urls.urlpatterns),
        "environment.yaml": _model_fields(Manifest),
        "task": _model_fields(Task),
        **{f"grader {name}": _model_fields(kind) for name, kind in grader_types().items()},
        **dict(_commands()),
        **dict(_api()),
    }


def kept():
    lines = KEPT.read_text().splitlines() if KEPT.exists() else []
    return {place: names.split() for place, names in (line.split("\t") for line in lines)}


if __name__ == "__main__":
    import django

    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    names = kept()
    for place, own in current().items():
        names[place] = list(dict.fromkeys([*names.get(place, []), *own]))
    KEPT.write_text("".join(f"{place}\t{' '.join(names[place])}\n" for place in sorted(names)))
