from django.db import migrations, models

import webapp.database


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Errand",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("kind", models.CharField(max_length=20)),
                ("order", webapp.database.JsonText()),
                ("answer", webapp.database.JsonText(null=True)),
                ("created", models.DateTimeField(auto_now_add=True)),
            ],
        ),
        migrations.CreateModel(
            name="Lease",
            fields=[
                ("work", models.CharField(max_length=60, primary_key=True, serialize=False)),
                ("token", models.UUIDField()),
                ("expires", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                ("name", models.CharField(max_length=300, primary_key=True, serialize=False)),
                ("seen", models.DateTimeField()),
                ("sandbox_trouble", models.TextField(blank=True)),
            ],
        ),
    ]
