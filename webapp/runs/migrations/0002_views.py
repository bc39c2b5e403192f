import django.db.models.deletion
from django.db import migrations, models

import webapp.database


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0002_prices"),
        ("runs", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Column",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("grader", models.CharField(max_length=16)),
                ("written", models.DateTimeField()),
                ("reads_group", models.BooleanField()),
                ("is_kept", models.BooleanField(default=False)),
            ],
        ),
        migrations.CreateModel(
            name="Packed",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=20)),
                ("stamp", models.CharField(max_length=32)),
                ("data", models.BinaryField()),
            ],
        ),
        migrations.RemoveConstraint(
            model_name="measurement",
            name="one_measurement",
        ),
        migrations.AddField(
            model_name="measurement",
            name="is_later",
            field=models.BooleanField(db_default=False),
        ),
        migrations.AddField(
            model_name="rollout",
            name="characters",
            field=models.PositiveBigIntegerField(db_default=0),
        ),
        migrations.AddField(
            model_name="rollout",
            name="tool_errors",
            field=models.PositiveIntegerField(db_default=0),
        ),
        migrations.AddField(
            model_name="run",
            name="judge_connection",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to="accounts.connection",
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="prices",
            field=webapp.database.JsonText(null=True),
        ),
        migrations.AddConstraint(
            model_name="measurement",
            constraint=models.UniqueConstraint(
                models.F("rollout"),
                models.F("grader"),
                models.F("task"),
                models.F("is_later"),
                name="one_measurement",
            ),
        ),
        migrations.AddField(
            model_name="column",
            name="run",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="columns",
                to="runs.run",
            ),
        ),
        migrations.AddField(
            model_name="packed",
            name="run",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="packed",
                to="runs.run",
            ),
        ),
        migrations.AddConstraint(
            model_name="column",
            constraint=models.UniqueConstraint(
                models.F("run"), models.F("grader"), name="one_column"
            ),
        ),
        migrations.AddConstraint(
            model_name="packed",
            constraint=models.UniqueConstraint(
                models.F("run"), models.F("name"), name="one_packed"
            ),
        ),
    ]
