import uuid

import django.db.models.functions.datetime
from django.db import migrations, models

import webapp.database


class Migration(migrations.Migration):
    dependencies = [
        ("work", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Leftover",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("until", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Share",
            fields=[
                ("name", models.CharField(db_index=True, max_length=60)),
                ("holder", models.UUIDField(primary_key=True, serialize=False)),
                ("wanted", models.PositiveIntegerField()),
                ("held", models.PositiveIntegerField()),
                ("expires", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Stock",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.UUIDField(default=uuid.uuid4)),
                ("is_marked", models.BooleanField(default=False)),
                ("cleared", models.DateTimeField(null=True)),
                ("files", models.PositiveBigIntegerField(default=0)),
                ("size", models.PositiveBigIntegerField(default=0)),
                ("freed", models.PositiveBigIntegerField(default=0)),
            ],
        ),
        migrations.AddField(
            model_name="lease",
            name="taken",
            field=models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
        ),
        migrations.AddField(
            model_name="worker",
            name="facts",
            field=webapp.database.JsonText(default=dict),
        ),
    ]
