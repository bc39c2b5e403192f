from typing import Any

from django.db import migrations

import webapp.database


def move_to_latest_versions(apps: Any, editor: Any) -> None:
    environments = apps.get_model("catalog", "Environment")._base_manager
    for environment in environments.exclude(generator=None):
        latest = environment.versions.filter(number=environment.head_number)
        latest.update(generator=environment.generator)


class Migration(migrations.Migration):
    dependencies = [("catalog", "0007_drop_upload_tries")]
    operations = [
        migrations.AddField("version", "generator", webapp.database.JsonText(null=True)),
        migrations.RunPython(move_to_latest_versions, migrations.RunPython.noop),
    ]
