from typing import Any

from django.db import migrations, models


def note_last_reading(apps: Any, _: Any) -> None:
    versions = apps.get_model("catalog", "Version").objects.filter(
        environment=models.OuterRef("pk"), author=None, note="Read from its folder."
    )
    last = models.Subquery(versions.order_by("-number").values("number")[:1])
    apps.get_model("catalog", "Environment").objects.exclude(folder="").update(folder_version=last)


class Migration(migrations.Migration):
    dependencies = [
        ("catalog", "0003_expectations"),
    ]

    operations = [
        migrations.AddField(
            model_name="environment",
            name="folder_version",
            field=models.PositiveIntegerField(null=True),
        ),
        migrations.RunPython(note_last_reading, migrations.RunPython.noop),
    ]
