from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

# How each kind's message began when messages were all that was stored.
LEADS = {
    "task_setup": ["The task cannot start."],
    "broken_tool": ["A tool is broken:"],
    "store": ["The snapshot store cannot be used"],
    "pool": ["The grader's process died.", "The machine was too busy to grade it."],
}


def set_kinds(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    database = schema_editor.connection.alias
    rollouts = apps.get_model("runs", "Rollout").objects.using(database)
    measurements = apps.get_model("runs", "MeasurementRow").objects.using(database)
    errors = measurements.filter(status="error", details__isnull=True)
    has_errors = errors.exists()  # or each message would cost a scan of the table
    for kind, leads in LEADS.items():
        for lead in leads:
            rollouts.filter(state="unscored", reason__startswith=lead).update(error_kind=kind)
            if has_errors:
                errors.filter(explanation__startswith=lead).update(details={"error_kind": kind})


class Migration(migrations.Migration):
    dependencies = [("runs", "0014_plain_names")]
    operations = [
        migrations.AddField(
            model_name="rollout",
            name="error_kind",
            field=models.CharField(db_default="", max_length=20),
        ),
        migrations.RunPython(set_kinds, migrations.RunPython.noop),
    ]
