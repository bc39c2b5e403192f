from itertools import groupby
from typing import Any

from django.db import migrations

from webapp.database import batches, update_rows


def count(apps: Any, _: Any) -> None:
    rollouts, steps = apps.get_model("runs", "Rollout"), apps.get_model("runs", "Step")
    for ids in batches(list(rollouts.objects.values_list("id", flat=True))):
        stored = steps.objects.filter(rollout_id__in=ids).order_by("rollout_id")
        rows = []
        for id_, pairs in groupby(stored.values_list("rollout_id", "body"), lambda pair: pair[0]):
            bodies = [body for _, body in pairs]
            texts = [body.get(key, "") for body in bodies for key in ("content", "reasoning")]
            texts += [call["arguments"] for body in bodies for call in body.get("tool_calls", [])]
            errors = [result["error"] for body in bodies for result in body.get("results", [])]
            rows.append((sum(map(len, texts)), sum(errors), id_))
        update_rows(rollouts, ("characters", "tool_errors"), rows)


class Migration(migrations.Migration):
    dependencies = [("runs", "0002_views")]
    operations = [migrations.RunPython(count, migrations.RunPython.noop)]
