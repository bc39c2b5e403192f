from typing import Any

from django.db import migrations
from django.db.models import Exists, OuterRef, Q


def hide_orphans(apps: Any, _: Any) -> None:
    """Deleting a run used to leave its annotations."""
    rollouts = apps.get_model("runs", "Rollout").objects.filter(run__deleted=False)

    def is_gone(side: str) -> Q:
        first = rollouts.filter(pk=OuterRef(side))
        again = rollouts.filter(original=OuterRef(side), original__isnull=False)
        return Q(~Exists(first), ~Exists(again))

    is_orphan = is_gone("trajectory") | (Q(rival__isnull=False) & is_gone("rival"))
    apps.get_model("review", "Annotation").objects.filter(is_orphan).update(deleted=True)


def mark_overruled(apps: Any, _: Any) -> None:
    """Where the queue is gone, so are its items. There any earlier verdict stays overruled."""
    annotations = apps.get_model("review", "Annotation").objects
    rulings = annotations.filter(is_final=True, deleted=False, pk__gt=OuterRef("pk"))
    annotations.filter(Exists(rulings.filter(item=OuterRef("item")))).update(is_overruled=True)
    plain = {"item": None, "rival": None, "answers": None, "is_imported": False, "model": ""}
    is_ruled_on = Exists(rulings.filter(trajectory=OuterRef("trajectory"), **plain))
    annotations.filter(is_ruled_on, **plain).exclude(verdict="").update(is_overruled=True)


class Migration(migrations.Migration):
    dependencies = [("review", "0002_merges_and_rulings"), ("runs", "0013_index_tasks")]
    operations = [
        migrations.RunPython(hide_orphans, migrations.RunPython.noop),
        migrations.RunPython(mark_overruled, migrations.RunPython.noop),
    ]
