import django.db.models.deletion
from django.db import migrations, models

import webapp.database


class Migration(migrations.Migration):
    dependencies = [
        ("catalog", "0002_imports"),
        ("runs", "0003_count_steps"),
    ]

    operations = [
        migrations.CreateModel(
            name="Origin",
            fields=[
                (
                    "rollout",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="runs.rollout",
                    ),
                ),
                ("identity", models.CharField(db_index=True, max_length=32)),
                ("told", webapp.database.JsonText()),
                ("scores", webapp.database.JsonText(default=dict)),
                ("positions", webapp.database.JsonText(default=list)),
                ("facts", webapp.database.JsonText(default=dict)),
            ],
        ),
        migrations.CreateModel(
            name="Words",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("step", models.PositiveIntegerField()),
                ("text", models.TextField()),
            ],
        ),
        migrations.AddField(
            model_name="rollout",
            name="original",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AlterField(
            model_name="run",
            name="kind",
            field=models.CharField(
                choices=[
                    ("launch", "Launch"),
                    ("fork", "Fork"),
                    ("play", "Play"),
                    ("regrade", "Regrade"),
                    ("validation", "Validation"),
                    ("import", "Import"),
                ],
                default="launch",
                max_length=10,
            ),
        ),
        migrations.AddIndex(
            model_name="rollout",
            index=models.Index(
                condition=models.Q(("original__isnull", False)),
                fields=["original"],
                name="rollout_by_original",
            ),
        ),
        migrations.AddField(
            model_name="words",
            name="rollout",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="words", to="runs.rollout"
            ),
        ),
    ]
