from typing import Any

from django.db import migrations

from environments.tasks import Task
from environments.trajectory import Step, Trajectory
from rewards.audit import flags
from webapp.database import batches, update_rows
from webapp.work.lab import lab


def flag(apps: Any, _: Any) -> None:
    rollouts, steps = apps.get_model("runs", "Rollout"), apps.get_model("runs", "Step")
    called = rollouts.objects.filter(state__in=("scored", "unscored"), tool_calls__gt=0)
    for ids in batches(list(called.values_list("id", flat=True)), 200):
        played = {id_: Trajectory("", "") for id_ in ids}
        stored = steps.objects.filter(rollout_id__in=ids).order_by("rollout_id", "number")
        for id_, body in stored.values_list("rollout_id", "body"):
            played[id_].steps.append(Step.from_plain(body))
        tasks = called.filter(id__in=ids).values_list("id", "stored__prompt", "stored__rest")
        found = [
            (flags.names(played[id_], Task(id="1", prompt=prompt, **rest), lab().store), id_)
            for id_, prompt, rest in tasks
        ]
        update_rows(rollouts, ("flags",), (row for row in found if row[0]))


class Migration(migrations.Migration):
    dependencies = [("runs", "0006_audits")]
    operations = [migrations.RunPython(flag, migrations.RunPython.noop)]
