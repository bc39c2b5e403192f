from django.db import migrations, models

import webapp.database


class Migration(migrations.Migration):
    dependencies = [
        ("training", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="episode",
            name="has_sandbox",
            field=models.BooleanField(db_default=False),
        ),
        migrations.AddField(
            model_name="episode",
            name="seed",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="training",
            name="max_error_share",
            field=models.FloatField(db_default=0.2),
        ),
        migrations.AddField(
            model_name="training",
            name="recent_errors",
            field=webapp.database.JsonText(default=dict),
        ),
        migrations.AddField(
            model_name="training",
            name="seed_count",
            field=models.PositiveIntegerField(db_default=64),
        ),
    ]
