from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("catalog", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="environment",
            name="collection",
            field=models.CharField(db_default="", max_length=120),
        ),
        migrations.AddField(
            model_name="upload",
            name="run",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AlterField(
            model_name="upload",
            name="purpose",
            field=models.CharField(
                choices=[
                    ("tasks", "Tasks"),
                    ("generated", "Generated"),
                    ("attempts", "Attempts"),
                    ("environment", "Environment"),
                    ("trajectories", "Trajectories"),
                ],
                max_length=12,
            ),
        ),
    ]
