import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import webapp.database


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0001_initial"),
        ("catalog", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Run",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("launch", "Launch"),
                            ("fork", "Fork"),
                            ("play", "Play"),
                            ("regrade", "Regrade"),
                            ("validation", "Validation"),
                        ],
                        default="launch",
                        max_length=10,
                    ),
                ),
                ("plan", webapp.database.JsonText(default=dict)),
                ("report", webapp.database.JsonText(null=True)),
                ("name", models.CharField(max_length=255)),
                ("policy", models.CharField(max_length=300)),
                ("launch", webapp.database.JsonText()),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("finished", "Finished"),
                            ("stopped", "Stopped"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        db_index=True,
                        default="queued",
                        max_length=10,
                    ),
                ),
                ("reason", models.TextField(blank=True)),
                ("notice", models.TextField(blank=True)),
                ("trouble", models.TextField(blank=True)),
                ("address", models.TextField(blank=True)),
                ("graders", webapp.database.JsonText(default=list)),
                ("deleted", models.BooleanField(default=False)),
                ("created", models.DateTimeField(auto_now_add=True)),
                ("started", models.DateTimeField(null=True)),
                ("done_at_start", models.PositiveIntegerField(default=0)),
                ("ended", models.DateTimeField(null=True)),
                ("revision", models.PositiveBigIntegerField(default=0)),
                ("total", models.PositiveIntegerField()),
                ("scored", models.PositiveIntegerField(default=0)),
                ("unscored", models.PositiveIntegerField(default=0)),
                ("reward_sum", models.FloatField(default=0)),
                ("tokens_spent", models.PositiveBigIntegerField(default=0)),
                ("token_limit", models.PositiveBigIntegerField(null=True)),
                (
                    "author",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "connection",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="accounts.connection",
                    ),
                ),
                (
                    "environment",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="runs",
                        to="catalog.environment",
                    ),
                ),
                (
                    "played_version",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.RESTRICT,
                        related_name="+",
                        to="catalog.version",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="runs",
                        to="accounts.project",
                    ),
                ),
                (
                    "source",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="runs.run",
                    ),
                ),
                (
                    "user_connection",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="accounts.connection",
                    ),
                ),
                (
                    "version",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.RESTRICT,
                        related_name="+",
                        to="catalog.version",
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="Rollout",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("task_key", models.CharField(max_length=200)),
                ("group", models.PositiveIntegerField()),
                ("attempt", models.PositiveIntegerField()),
                ("label", models.CharField(max_length=100)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("claimed", "Claimed"),
                            ("running", "Running"),
                            ("scored", "Scored"),
                            ("unscored", "Unscored"),
                        ],
                        db_default="pending",
                        max_length=10,
                    ),
                ),
                ("parent", models.BigIntegerField(null=True)),
                ("inherited", models.PositiveIntegerField(db_default=0)),
                ("log", models.CharField(db_default="", max_length=40)),
                ("crashes", models.PositiveSmallIntegerField(db_default=0)),
                ("reward", models.FloatField(null=True)),
                ("success", models.BooleanField(null=True)),
                ("reason", models.TextField(db_default="")),
                ("stop", models.CharField(db_default="", max_length=20)),
                ("step_count", models.PositiveIntegerField(db_default=0)),
                ("tool_calls", models.PositiveIntegerField(db_default=0)),
                ("input_tokens", models.PositiveBigIntegerField(null=True)),
                ("output_tokens", models.PositiveBigIntegerField(null=True)),
                ("seconds", models.FloatField(null=True)),
                ("excerpt", models.CharField(db_default="", max_length=200)),
                (
                    "recorded",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="catalog.recordedattempt",
                    ),
                ),
                (
                    "stored",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="catalog.storedtask",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="rollouts",
                        to="runs.run",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Step",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.PositiveIntegerField()),
                ("title", models.CharField(max_length=100)),
                ("excerpt", models.CharField(max_length=100)),
                ("has_error", models.BooleanField()),
                ("body", webapp.database.JsonText()),
                (
                    "rollout",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="steps",
                        to="runs.rollout",
                    ),
                ),
            ],
            options={
                "ordering": ["number"],
            },
        ),
        migrations.CreateModel(
            name="Measurement",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("grader", models.CharField(max_length=16)),
                ("task", models.BigIntegerField()),
                ("status", models.CharField(max_length=10)),
                ("value", models.FloatField(null=True)),
                ("explanation", models.TextField()),
                ("extracted", models.TextField()),
                ("credits", webapp.database.JsonText(null=True)),
                ("details", webapp.database.JsonText(null=True)),
                (
                    "rollout",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="measurements",
                        to="runs.rollout",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        models.F("rollout"),
                        models.F("grader"),
                        models.F("task"),
                        name="one_measurement",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Action",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.PositiveIntegerField()),
                ("body", webapp.database.JsonText()),
                (
                    "rollout",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="actions",
                        to="runs.rollout",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        models.F("rollout"), models.F("number"), name="one_action"
                    )
                ],
            },
        ),
        migrations.AddIndex(
            model_name="rollout",
            index=models.Index(fields=["run", "state", "id"], name="rollout_by_state"),
        ),
        migrations.AddIndex(
            model_name="rollout",
            index=models.Index(
                condition=models.Q(("recorded__isnull", False)),
                fields=["recorded"],
                name="rollout_by_recorded",
            ),
        ),
        migrations.AddConstraint(
            model_name="rollout",
            constraint=models.UniqueConstraint(
                models.F("run"), models.F("group"), models.F("attempt"), name="one_rollout"
            ),
        ),
        migrations.AddConstraint(
            model_name="step",
            constraint=models.UniqueConstraint(
                models.F("rollout"), models.F("number"), name="one_step"
            ),
        ),
    ]
